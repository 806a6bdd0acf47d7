"""The zip file of the programs that run on hosts.

A module's own files are deleted when it exits, so they cannot serve.
"""

from __future__ import annotations

import zipfile
from pathlib import Path

from .plan import digest

_ROOT = Path(__file__).parents[3]
_PACKAGES = ("agent", "agent/driver", "plugins/module_utils")


def build(folder: Path) -> Path:
    """Named for its content, and the same bytes each time, so that it is copied to a host only once."""
    sources = dict.fromkeys(("__init__.py", "plugins/__init__.py", "plugins/module_utils/__init__.py"), b"")
    for package in _PACKAGES:
        sources |= {f"{package}/{path.name}": path.read_bytes() for path in sorted((_ROOT / package).glob("*.py"))}
    path = folder / f"{digest(sources)}.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sources.items():
            archive.writestr(zipfile.ZipInfo(f"cpubench/{name}"), content)
    return path
