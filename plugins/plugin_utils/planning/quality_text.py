"""The text that the tuner scores candidates on."""

from __future__ import annotations

from pathlib import Path

from ...module_utils.errors import Refusal
from .settings import Settings
from .sources import Sources

_DEFAULT = Path(__file__).with_suffix(".txt")
_LEAST_CHARACTERS = 2_000
_MOST_CHARACTERS = 40_000  # more than the tokens that are scored


def read(settings: Settings, sources: Sources) -> str:
    if not settings.quality_text:
        return _DEFAULT.read_text(encoding="utf-8")
    conversations = sources.file(settings.quality_text, settings.dataset_columns).conversations
    parts = (
        part
        for each in conversations
        for part in (each.prefix, *(text for turn in each.turns for text in (turn.text, turn.reply)))
    )
    text = "\n".join(dict.fromkeys(filter(None, parts)))  # a passage that many questions share counts once
    if len(text) < _LEAST_CHARACTERS:
        raise Refusal(f"cpubench_quality_text has {len(text):,} characters, and a score needs {_LEAST_CHARACTERS:,}.")
    return text[:_MOST_CHARACTERS]
