"""A run in a few values, small and flat enough for an AWX workflow to branch on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from . import tuning
from .capacity import Capacity
from .ledger import Results

_MOST_SENTENCES = 5
_FIGURES = ("output_tokens_per_s", "ttft_ms_mean", "tpot_ms_mean", "cv_percent")
_NAMES = (
    *("host", "engine", "model", "precision", "isolation", "server_cores", "grade"),
    *("phase", "workload", "prefix_cache", "concurrency", "rate_per_s"),
)


def of(
    results: Results,
    rows: Sequence[Mapping[str, Any]],
    searches: Sequence[Capacity],
    sentences: Mapping[str, Sequence[str]],
) -> dict[str, Any]:
    """A search's rows include levels that miss the target and candidates that were rejected, so it has no peak."""
    peak = None
    if results.run.question not in ("capacity", "tune"):
        peak = max((row for row in rows if row["valid"]), key=lambda row: row["output_tokens_per_s"], default=None)
    users = [each.users for each in searches if each.first.load.targets]
    return {
        "verdict": "invalid" if sentences["faults"] else "regression" if sentences["regressions"] else "passed",
        "run_id": results.run.run_id,
        "playbook": results.run.question,
        "peak": peak and {name: peak[name] for name in (*_NAMES, *_FIGURES)},
        "max_concurrency": min(each or 0 for each in users) if users and None not in users else None,
        "gain": tuning.gain(results.tunings),
        **{name: list(sentences[name][:_MOST_SENTENCES]) for name in ("findings", "faults", "regressions")},
    }
