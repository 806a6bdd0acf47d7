"""The plan's passage from one task to the next, in a file that holds no secret. A killed playbook would leave it."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .planning.plan import Plan
from .planning.settings import VARIABLES, Settings

Secrets = Mapping[tuple[str, ...], str]


def secrets_of(given: Mapping[str, Mapping[str, Any]]) -> Secrets:
    """From each host's variables, both as typed and as converted, by where each is found."""
    found: dict[tuple[str, ...], Any] = {}
    for host, variables in given.items():
        converted = vars(Settings.parse(variables)[0])
        for name in (name for name, each in VARIABLES.items() if each.metadata.get("secret")):
            for form, value in {"typed": variables.get(name), "converted": converted[name]}.items():
                parts = value if isinstance(value, dict) else {"": value}
                found |= {(host, name, form, key): part for key, part in parts.items()}
    return {place: value for place, value in found.items() if value and isinstance(value, str)}


def save(plan: Plan, path: Path, secrets: Secrets) -> None:
    places = {value: place for place, value in secrets.items()}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> bytes | None:
            return "\0".join(places[value]).encode() if isinstance(value, str) and value in places else None

    with path.open("wb") as file:
        Pickler(file).dump(plan)


def load(path: Path, secrets: Secrets) -> Plan:
    """The file is ours, from Ansible's private folder for this playbook."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: bytes) -> str:
            return secrets[tuple(place.decode().split("\0"))]

    with path.open("rb") as file:
        plan: Plan = Unpickler(file).load()
    return plan
