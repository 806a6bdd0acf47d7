"""Turning the rows of a data set, in the shapes that people publish, into conversations to replay."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .errors import Refusal

MOST_CONVERSATIONS = 20_000
TURN_TOKENS = 16  # what a chat template adds around each later turn, generously
# For each role, the column names that are recognised, best first.
COLUMNS = {
    "prompt": (
        *("messages", "conversations", "conversation", "turns", "prompt", "prompts", "question", "instruction"),
        *("query", "input", "inputs", "text", "article", "document", "content"),
    ),
    "prefix": ("system", "system_prompt", "prefix", "context", "passage"),
    "output_tokens": ("output_tokens", "output_tokens_count", "max_tokens"),
}
_SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "bing", "bard"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "function_call", "observation"), "tool"),  # left out of the replay
}


@dataclass(frozen=True)
class Turn:
    text: str
    reply: str = ""  # the recorded answer; only its length is used
    output_tokens: int | None = None


@dataclass(frozen=True)
class Conversation:
    prefix: str
    turns: tuple[Turn, ...]


def column_key(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def from_rows(rows: Iterable[Any], named: Mapping[str, str]) -> list[Conversation]:
    """The first conversations in the rows. `named` gives columns by role, where their names are not recognised."""
    found = (_conversation(row, named, number) for number, row in enumerate(_flattened(rows), 1))
    conversations = list(islice(filter(None, found), MOST_CONVERSATIONS))
    if not conversations:
        raise Refusal("it holds no prompts")
    return conversations


def _flattened(rows: Iterable[Any]) -> Iterator[Any]:
    """SQuAD's files nest questions in paragraphs in articles."""
    for row in rows:
        if isinstance(row, Mapping) and "paragraphs" in row:
            yield from _flattened(row["paragraphs"])
        elif isinstance(row, Mapping) and "qas" in row:
            yield from ({**each, "context": row.get("context")} for each in row["qas"])
        else:
            yield row


def _conversation(row: Any, named: Mapping[str, str], number: int) -> Conversation | None:
    given = row if isinstance(row, Mapping) else {named.get("prompt", "prompt"): row}
    cells = {column_key(name): value for name, value in given.items()}
    if not any(cells.values()):
        return None
    columns = {role: _column(cells, role, named, number) for role in COLUMNS}
    prompt, prefix, length = (cells.get(columns[role] or "") for role in COLUMNS)
    if columns["prompt"] == "instruction" and cells.get("input") and "prompt" not in named:  # Alpaca's two parts
        prompt = f"{prompt}\n\n{cells['input']}"
    system = [_text(prefix)]
    output_tokens = _output_tokens(length, number)
    turns: list[Turn] = []
    for message in prompt if isinstance(prompt, list) else [prompt]:
        speaker, text = _message(message, number)
        if speaker == "system":
            system.append(text)
        elif speaker == "user" and text:
            turns.append(Turn(text, output_tokens=output_tokens))
        elif speaker == "assistant" and turns:
            turns[-1] = Turn(turns[-1].text, text, output_tokens)
    return Conversation("\n\n".join(filter(None, system)), tuple(turns)) if turns else None


def _column(cells: Mapping[str, Any], role: str, named: Mapping[str, str], number: int) -> str | None:
    wanted = (column_key(named[role]),) if role in named else COLUMNS[role]
    column = next((name for name in wanted if name in cells), None)
    if column is None and (role == "prompt" or role in named):
        raise Refusal(
            f"row {number} has no {named.get(role, role)!r} column, only {', '.join(cells)}. "
            f"Name the right one, as in cpubench_dataset_columns: {{{role}: {next(iter(cells))}}}"
        )
    return column


def _message(message: Any, number: int) -> tuple[str, str]:
    if not isinstance(message, Mapping):
        return "user", _text(message)
    fields = {column_key(name): value for name, value in message.items()}
    speaker = fields.get("role", fields.get("from"))
    if column_key(speaker) not in _SPEAKERS:
        raise Refusal(
            f"row {number} has a message whose 'role' or 'from' is {speaker!r}, not user, assistant or system"
        )
    return _SPEAKERS[column_key(speaker)], _text(fields.get("content", fields.get("value")))


def _text(content: Any) -> str:
    if isinstance(content, list):  # OpenAI's content parts
        return "\n".join(_text(part.get("text") if isinstance(part, Mapping) else part) for part in content).strip()
    return "" if content is None else str(content).replace("\r\n", "\n").strip()


def _output_tokens(value: Any, number: int) -> int | None:
    if not (text := _text(value)):
        return None
    whole = re.fullmatch(r"([1-9]\d*)(?:[.,]0{1,2})?", text)
    if not whole:
        raise Refusal(f"row {number} asks for {value!r} output tokens; write a whole number with no separators")
    return int(whole[1])
