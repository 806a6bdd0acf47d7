"""What planning needs to know of a model, from the hub or from a folder on the machine under test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ...module_utils import model_files
from ...module_utils.errors import Refusal
from ...module_utils.kv_cache import DTYPE_BYTES

_TEMPLATE_TOKENS = 128  # room for a chat template; the usual ones take 30 to 70


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    revision: str | None  # of a hub model
    folder: str  # with its tokenizer: on the controller for a hub model, and on the host for a folder
    sizes: Mapping[str, int]
    config: Mapping[str, Any]
    chat_template: bool
    mounts: tuple[str, ...] = ()

    @property
    def template_tokens(self) -> int:
        return _TEMPLATE_TOKENS if self.chat_template else 0

    @property
    def files(self) -> list[str]:
        """Those that a server needs."""
        code = [name for name in self.sizes if name.endswith(".py")]  # run only under --trust-remote-code
        return [*model_files.tokenizer_files(self.sizes), *model_files.weight_files(self.sizes), *sorted(code)]

    def precision(self, dtype: str) -> str:
        return str(self.config.get("quantization_config", {}).get("quant_method", dtype))

    def weights_bytes(self, dtype: str) -> int:
        """In memory. Weights that are not quantised are converted to the served type."""
        on_disk = sum(self.sizes[name] for name in model_files.weight_files(self.sizes))
        if "quantization_config" in self.config:
            return on_disk
        stored = self.config.get("dtype") or self.config.get("torch_dtype") or dtype
        return on_disk * DTYPE_BYTES[dtype] // DTYPE_BYTES.get(stored, DTYPE_BYTES[dtype])


def is_folder(name: str) -> bool:
    return name.startswith(("/", "~"))


def find(name: str, token: str | None, folders: Mapping[str, Any]) -> Model:
    """`folders` is what host_info found on the machine under test."""
    if not is_folder(name):
        found = _from_hub(name, token)
        if isinstance(found, Refusal):
            raise found
        return found
    folder = folders[name]
    if "problem" in folder:
        raise Refusal(folder["problem"])
    return Model(
        name, None, folder["path"], folder["sizes"], folder["config"], folder["chat_template"], tuple(folder["mounts"])
    )


@cache
def _from_hub(name: str, token: str | None) -> Model | Refusal:
    """A refusal is returned, not raised, so that a fleet asks the hub once whatever the answer."""
    import huggingface_hub as hub
    from huggingface_hub.errors import GatedRepoError
    from huggingface_hub.utils import disable_progress_bars, logging

    disable_progress_bars()
    logging.set_verbosity_error()
    repo, dummy, wanted = name.partition("@")
    api = hub.HfApi(token=token or False)
    try:
        revision = api.model_info(repo, revision=wanted or None, timeout=30).sha
        listing = api.list_repo_tree(repo, revision=revision)
        sizes = {entry.path: entry.size for entry in listing if isinstance(entry, hub.RepoFile)}
        paths = [api.hf_hub_download(repo, file, revision=revision) for file in model_files.tokenizer_files(sizes)]
        if not paths:
            return Refusal(f"{repo} has neither a config.json nor a tokenizer.")
        folder = Path(paths[0]).parent
        local = model_files.describe_folder(folder)
    except GatedRepoError:
        lack = "this token has no access to it" if token else "no token is set"
        return Refusal(
            f"{repo} is gated, and {lack}. Accept its licence on the hub, and set cpubench_hf_token or HF_TOKEN."
        )
    except Exception as error:  # its HTTP client's errors share no base class with its own
        said = next(iter(str(error).strip().splitlines()), type(error).__name__).partition(" (Request ID")[0]
        return Refusal(
            f"Cannot read {repo} from the hub: {said.rstrip('.')}. Check cpubench_model. A gated or "
            "private model needs "
            "cpubench_hf_token, a served name needs cpubench_tokenizer, and a folder needs its absolute path."
        )
    return Model(repo, revision, str(folder), sizes, local["config"], local["chat_template"])
