"""What the tuner can turn, and what an engine is told when it is asked for its own knobs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Proof = tuple[tuple[str, str], ...]  # facts of the read-back, each with a word that it must hold


@dataclass(frozen=True)
class Option:
    label: str
    # Variables, without their prefix. Arguments, packages and environment variables are added to those in force.
    changes: Mapping[str, Any] = field(default_factory=dict)
    proof: Proof = ()
    lossy: bool = False  # it can change the answers, so it is scored first
    skip: str | None = None  # why it cannot help here


@dataclass(frozen=True)
class Knob:
    name: str
    options: Sequence[Option]
    moves_ceiling: bool = False  # it changes the bandwidth, or the bytes that are read


@dataclass(frozen=True)
class Situation:
    cpu_model: str
    isa: Sequence[str]
    libraries: Sequence[str]  # that a native server on this host could preload
    native: bool
    can_install: bool  # the server's venv is one that we build
    environment: Mapping[str, str]
    facts: Mapping[str, str]  # of the server as it last ran; none before it has
    streams: int  # at once on each server
    prompt_tokens: int


def flag_values(flag: str, fact: str, values: Iterable[int], situation: Situation, demand: int | None) -> list[Option]:
    """Other values for a numeric flag. A limit above all that the load can `demand` of it changes nothing."""
    now = int(situation.facts.get(fact, 0))
    return [
        Option(
            f"{flag} {value}",
            {"server_args": [flag, str(value)]},
            ((fact, str(value)),),
            skip=f"this load never asks for more than {demand}" if demand and demand <= min(value, now) else None,
        )
        for value in values
        if value != now
    ]
