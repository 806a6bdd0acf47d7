"""The one exception that users are meant to read, and a check for what they should never see."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


class Refusal(Exception):
    """One or more problems, each saying what was found, what was needed and what to change."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def present(value: T | None) -> T:
    """A value that its type allows to be missing, at a place where it cannot be."""
    if value is None:
        raise AssertionError("a value is missing")
    return value
