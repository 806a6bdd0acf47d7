"""The trend: the same rows in earlier runs. A run keeps what it found of them, so its folder stands alone."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...module_utils.files import read_json, write_json

SUMMARY = "summary.csv"
MOST_RUNS = 60
_FILE = "history.json"
_SAME = (
    *("host", "engine", "model", "precision", "isolation", "layout", "server_cores", "variant"),
    *("phase", "workload", "shape", "prefix_cache", "stagger", "concurrency", "rate_per_s"),
)
_KEPT = ("run_id", "started", "output_tokens_per_s", "output_tokens_per_s_ci95")


def store(folder: Path, summaries: Mapping[str, bytes]) -> None:
    """From other runs' summary.csv.

    One that a spreadsheet has saved in another form is left out.
    """
    if not (folder / _FILE).exists():
        tables = (
            content.decode(errors="replace")
            for name, content in summaries.items()
            if name != f"{folder.name}/{SUMMARY}"
        )
        rows = (row for text in tables for row in csv.DictReader(io.StringIO(text)))
        valid = [
            row for row in rows if row.get("valid") == "true" and {*_SAME, *_KEPT} <= row.keys() and not row["variant"]
        ]
        write_json(folder / _FILE, [{name: row[name] for name in (*_SAME, *_KEPT)} for row in valid])


def trends(folder: Path, summary: str, labels: Sequence[str]) -> list[dict[str, Any]]:
    """For each row of this run's summary that an earlier run had too."""
    earlier: dict[tuple[str, ...], list[dict[str, str]]] = {}
    for row in read_json(folder / _FILE) or []:
        earlier.setdefault(tuple(row[name] for name in _SAME), []).append(row)
    found = []
    for label, row in zip(labels, csv.DictReader(io.StringIO(summary)), strict=True):
        if same := earlier.get(tuple(row[name] for name in _SAME)):
            runs = sorted([*same, row], key=lambda each: each["started"])
            found.append({"label": label, **{name: [each[name] or None for each in runs] for name in _KEPT}})
    return found
