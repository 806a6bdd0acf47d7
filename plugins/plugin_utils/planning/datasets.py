"""Reading a data set file on the controller, so that a bad one is refused before anything starts.

GuideLLM's file loaders would read it only on the load generator, and take neither other separators nor nested rows.
"""

from __future__ import annotations

import csv
import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...module_utils.conversations import COLUMNS, TURN_TOKENS, Conversation, column_key, from_rows
from ...module_utils.errors import Refusal

MOST_BYTES = 2**30
_HEADER_WITHIN_ROWS = 20
_BYTES_PER_TOKEN = 2  # low for any language, so that the cache is not sized too small


@dataclass(frozen=True)
class DatasetFile:
    conversations: list[Conversation]
    content: bytes  # as the driver reads it

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:16]

    def longest_tokens(self, default_output_tokens: int) -> int:
        """An upper estimate. The driver counts exactly, and reports anything that it has to leave out."""

        def tokens(text: str) -> int:
            return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN + TURN_TOKENS

        return max(
            tokens(each.prefix)
            + sum(
                tokens(turn.text)
                + (turn.output_tokens or (tokens(turn.reply) if turn.reply else default_output_tokens))
                for turn in each.turns
            )
            for each in self.conversations
        )


def read(path: Path, columns: Mapping[str, str]) -> DatasetFile:
    readers = {".jsonl": _json, ".ndjson": _json, ".json": _json, ".csv": _table, ".tsv": _table, ".txt": _lines}
    try:
        if path.suffix.lower() not in readers:
            raise Refusal(f"its name must end in one of {', '.join(readers)}")
        if path.stat().st_size > MOST_BYTES:
            raise Refusal(f"it is larger than {MOST_BYTES // 2**30} GiB; keep its first rows")
        text = path.read_text(encoding="utf-8-sig")
        conversations = from_rows(readers[path.suffix.lower()](text, columns), columns)
    except UnicodeDecodeError as error:
        raise Refusal(f"Cannot use the data set {path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from error
    except (OSError, csv.Error, Refusal) as error:
        raise Refusal(f"Cannot use the data set {path}: {getattr(error, 'strerror', error)}.") from error
    return DatasetFile(conversations, json.dumps([asdict(each) for each in conversations]).encode())


def _lines(text: str, columns: Mapping[str, str]) -> list[str]:
    return text.split("\n")


def _json(text: str, columns: Mapping[str, str]) -> Iterator[Any]:
    """One JSON value after another, which covers both a document and JSON Lines."""
    values = _values(text)
    first: Any = next(values, [])
    second = next(values, None)
    if second is not None:
        yield from (first, second)
        yield from values
    elif isinstance(first, dict) and not _is_row(
        first, columns
    ):  # the rows are inside a wrapper such as {"data": [...]}
        lists = [value for value in first.values() if isinstance(value, list)]
        yield from lists[0] if len(lists) == 1 else [first]
    else:
        yield from first if isinstance(first, list) else [first]


def _is_row(value: dict[str, Any], columns: Mapping[str, str]) -> bool:
    lists_of_rows = ("prompts", "inputs")
    return any(column_key(key) in _prompt_names(columns) and column_key(key) not in lists_of_rows for key in value)


def _values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    position = 0
    while True:
        while position < len(text) and text[position].isspace():
            position += 1
        if position == len(text):
            return
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise Refusal(f"line {error.lineno} is not valid JSON ({error.msg})") from error
        yield value


def _prompt_names(columns: Mapping[str, str]) -> tuple[str, ...]:
    return (column_key(columns["prompt"]),) if "prompt" in columns else COLUMNS["prompt"]


def _table(text: str, columns: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The header is the first line that names a prompt column, and the separator is the one that splits it best."""
    csv.field_size_limit(MOST_BYTES)
    lines = text.split("\n", _HEADER_WITHIN_ROWS)
    for number, line in enumerate(lines[:_HEADER_WITHIN_ROWS]):
        splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in ",;\t|"}
        named = [mark for mark, cells in splits.items() if set(map(column_key, cells)) & set(_prompt_names(columns))]
        if named:
            separator = max(named, key=lambda mark: len(splits[mark]))
            header = splits[separator]
            if len(header) == 1:
                separator = "\x1f"  # with one column nothing separates, so a comma is part of the prompt
            return _rows("\n".join(lines[number + 1 :]), header, separator, number + 1)
    raise Refusal(
        f"its header ({lines[0][:80]!r}) has no column named {columns.get('prompt', 'prompt, question or text')}. "
        "Name the right one, as in cpubench_dataset_columns: {prompt: NAME}"
    )


def _rows(body: str, header: list[str], separator: str, header_line: int) -> Iterator[dict[str, str]]:
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise Refusal(
                f"line {header_line + reader.line_num} has more cells than the header; quote text that "
                f"holds {separator!r}"
            )
        if cells != header:
            yield dict(zip(header, [*cells, *[""] * len(header)], strict=False))
