"""Putting everything that a run needs on a host, side by side, since most of it is waiting for downloads."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import model_files, software
from .errors import Refusal

Entry = dict[str, Any]


def install(
    programs: list[Entry], models: list[Entry], token: str | None, image_dir: str | None, check_mode: bool
) -> Entry:
    def ensure(entry: Entry) -> Entry:
        try:
            if entry["image"]:
                return software.ensure_image(entry["runtime"], entry["image"], image_dir, check_mode)
            return software.ensure_venv(
                Path(entry["venv"]), entry["python"], entry["packages"], entry["remove"], check_mode
            )
        except Refusal as refusal:
            if not entry["optional"]:
                raise
            return {"versions": {}, "missing": str(refusal)}

    def download(entry: Entry) -> Entry:
        if builder := ensuring.get(str(Path(entry["python"]).parents[1])):
            builder.result()
        return {"changed": model_files.download(**entry, token=token, check_mode=check_mode)}

    with ThreadPoolExecutor(max(1, len(programs) + len(models))) as pool:
        ensuring = {entry["image"] or entry["venv"]: pool.submit(ensure, entry) for entry in programs}
        every: list[Future[Entry]] = [*ensuring.values(), *(pool.submit(download, entry) for entry in models)]
    if refusals := [error for each in every if isinstance(error := each.exception(), Refusal)]:
        raise Refusal(*dict.fromkeys(map(str, refusals)))
    results = [each.result() for each in every]
    return {
        "changed": any(result.get("changed") for result in results),
        "versions": {name: each.result()["versions"] for name, each in ensuring.items()},
        "missing": [result["missing"] for result in results if "missing" in result],
    }
