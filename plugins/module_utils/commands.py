"""Running other programs, never through a shell."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from .errors import Refusal

_LINES_SHOWN = 12


def find(program: str) -> str | None:
    """An ordinary user's PATH often lacks the folder that HAProxy is in."""
    return shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


def run(command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
    """The command's output; or a refusal with the end of what it said."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, **(env or {})},
            check=False,
        )
    except OSError as error:
        raise Refusal(f"Cannot run {command[0]}: {error.strerror}.") from error
    if done.returncode:
        said = "\n".join((done.stderr.strip() or done.stdout).splitlines()[-_LINES_SHOWN:])
        raise Refusal(f"`{' '.join(command)}` failed with exit code {done.returncode}:\n{said}")
    return done.stdout.strip()
