"""Where the planner gets what lies outside the inventory. Each thing is read once for the whole fleet."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...module_utils.errors import Refusal, present
from ...module_utils.load import Workload
from . import datasets, models
from .models import Model
from .plan import Host

_LONGEST_FILE_TOKENS = 32_768


@dataclass
class Sources:
    find_model: Callable[..., Model] = models.find
    files: dict[tuple[str, object], datasets.DatasetFile] = field(default_factory=dict)
    found: dict[tuple[str, object], Model | Refusal] = field(default_factory=dict)

    def model(self, name: str, host: Host) -> Model:
        access = host.settings.hf_token, host.settings.environment.get("HF_ENDPOINT")
        key = (name, host.name if models.is_folder(name) else access)
        if key not in self.found:
            try:
                self.found[key] = self.find_model(name, *access, host.info["folders"])
            except Refusal as refusal:
                self.found[key] = refusal
        if isinstance(found := self.found[key], Refusal):
            raise found
        return found

    def file(self, name: str, columns: Mapping[str, str]) -> datasets.DatasetFile:
        key = (name, tuple(columns.items()))
        if key not in self.files:
            self.files[key] = datasets.read(Path(name), columns)
        return self.files[key]

    def complete(self, workload: Workload) -> Workload:
        """A workload whose data is in a file."""
        dataset = present(workload.dataset)
        file = self.file(dataset.name, dict(dataset.columns))
        return replace(
            workload,
            dataset=replace(dataset, name=Path(dataset.name).name, digest=file.digest),
            longest_tokens=min(_LONGEST_FILE_TOKENS, file.longest_tokens(workload.output.mean)),
        )
