"""Making a program available on a host, as a container image or a Python venv."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import commands, containers
from .errors import Refusal
from .files import read_json, write_json
from .locks import exclusive

TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_RECORDED = re.compile(r"vllm.*|llama.cpp.*|guidellm|torch|zentorch|transformers|intel.openmp|psutil", re.I)
_STAMP = "cpubench.json"


def ensure_image(runtime: str, image: str, image_dir: str | None, check_mode: bool) -> dict[str, Any]:
    digest = containers.image_digest(runtime, image)
    if digest is None and not check_mode:
        if image_dir:
            _load(runtime, image, Path(image_dir))
        else:
            commands.run([runtime, "pull", image])
    return {"changed": digest is None, "versions": {"image": digest or containers.image_digest(runtime, image)}}


def ensure_venv(
    venv: Path, python: str, packages: Sequence[str], remove: Sequence[str], check_mode: bool
) -> dict[str, Any]:
    """Build the venv unless it already holds these packages. With no packages, it is the user's and is only read."""
    if not packages:
        if not (venv / "bin").is_dir():
            raise Refusal(f"{venv} has no bin folder, so it is not an existing install.")
        return {"versions": _versions(venv)}
    wanted = {"packages": list(packages), "remove": list(remove)}

    def is_stale() -> bool:
        return read_json(venv / _STAMP) != wanted or not (venv / "bin/python").exists()

    stale = is_stale()
    if stale and not check_mode:
        with exclusive(venv):  # two inventory names may be one machine
            if is_stale():
                _build(venv, python, packages, remove)
                write_json(venv / _STAMP, wanted)
    return {"changed": stale, "versions": _versions(venv)}


def purge(home: Path, check_mode: bool) -> list[str]:
    """Remove our own folders by name, since `home` may be a folder that holds other things too."""
    folders = [home / name for name in ("agent", "cache", "models", "sessions", "venvs") if (home / name).is_dir()]
    volumes = [runtime for runtime in containers.RUNTIMES if containers.has_cache_volume(runtime)]
    if not check_mode:
        for folder in folders:
            shutil.rmtree(folder)
        for runtime in volumes:
            commands.run([runtime, "volume", "rm", containers.CACHE_VOLUME])
    return [*map(str, folders), *(f"{runtime} volume {containers.CACHE_VOLUME}" for runtime in volumes)]


def _load(runtime: str, image: str, folder: Path) -> None:
    with exclusive(folder):  # images are installed side by side, and one file may hold several
        for file in sorted(folder.glob("*.t[ag][rz]*")):
            if not containers.image_digest(runtime, image):
                commands.run([runtime, "load", "--input", str(file)])
    if not containers.image_digest(runtime, image):
        raise Refusal(
            f"No file in {folder} holds {image}. Add one with `{runtime} save`, or change cpubench_image_dir."
        )


def _build(venv: Path, python: str, packages: Sequence[str], remove: Sequence[str]) -> None:
    commands.run([python, "-m", "venv", *(["--clear"] if (venv / "pyvenv.cfg").exists() else []), str(venv)])
    pip = [str(venv / "bin/python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
    # The "+cpu" pin is repeated in the second install, so that no other package can swap in a CUDA build.
    pinned = [re.sub(r"^(torch==[\d.]+)$", r"\1+cpu", package) for package in packages]
    index: list[str] = []
    if torch := [package for package in pinned if package.startswith("torch==")]:
        try:
            commands.run([*pip, "install", *torch])
        except Refusal:  # pip's own configuration does not have it
            index = ["--extra-index-url", TORCH_CPU_INDEX]
    commands.run([*pip, "install", *index, *pinned])
    if remove:
        commands.run([*pip, "uninstall", "--yes", *remove])


def _versions(venv: Path) -> dict[str, str]:
    installed = (path.stem.rsplit("-", 1) for path in sorted(venv.glob("lib/python*/site-packages/*-*.dist-info")))
    return {name: version for name, version in installed if _RECORDED.fullmatch(name)}
