"""CPU and node sets in the kernel's two notations: lists (`0-3,8`) and hexadecimal masks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby

from .errors import Refusal

MAX_CPUS = 8192  # the kernel's largest NR_CPUS
_RANGE = re.compile(r"(\d+)(?:-(\d+))?")


def parse(text: str) -> frozenset[int]:
    cpus: set[int] = set()
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split():
        match = _RANGE.fullmatch(part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_CPUS:
            raise Refusal(f"{text!r} is not a CPU list such as 0-3,8 with numbers below {MAX_CPUS}.")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(cpus)


def parse_mask(text: str) -> frozenset[int]:
    bits = bin(int(text.replace(",", "") or "0", 16))[:1:-1]
    return frozenset(found.start() for found in re.finditer("1", bits))


def render(cpus: Iterable[int]) -> str:
    parts = []
    for dummy, pairs in groupby(enumerate(sorted(set(cpus))), lambda pair: pair[1] - pair[0]):
        run = [pair[1] for pair in pairs]
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ",".join(parts)
