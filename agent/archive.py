"""Calls that keep copies of runs in a folder on this host, and hand them back."""

from __future__ import annotations

import base64
import gzip
from pathlib import Path

from ..plugins.module_utils.files import newest, write_atomically


def put(root: str, files: dict[str, str]) -> None:
    for name, content in files.items():
        write_atomically(Path(root).expanduser() / name, gzip.decompress(base64.b64decode(content)))


def get(root: str, pattern: str, most: int | None) -> dict[str, str]:
    found = newest(Path(root).expanduser(), pattern, most)
    return {name: base64.b64encode(gzip.compress(content, 1)).decode() for name, content in found.items()}
