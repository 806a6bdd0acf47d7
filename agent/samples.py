"""The sampler's two files, and the call that reads its samples."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

SAMPLES = "samples.jsonl"
WATCHED = "watched.json"  # the processes whose CPU time is the server's, and ours


def between(folder: Path, since: float, until: float) -> list[dict[str, Any]]:
    found = []
    whole_lines = (folder / SAMPLES).read_text().split("\n")[:-1]
    for line in reversed(whole_lines):
        sample = json.loads(line)
        if sample["time"] < since:
            break
        if sample["time"] <= until:
            found.append(sample)
    return found[::-1]
