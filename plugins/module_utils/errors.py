"""The one exception that users are meant to read."""

from __future__ import annotations


class Refusal(Exception):
    """One or more problems, each saying what was found, what was needed and what to change."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems
