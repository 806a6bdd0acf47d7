"""Planning every machine under test. One with problems is left out, and does not stop the others."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...module_utils.errors import Refusal
from ...module_utils.topology import Topology
from . import convert, pairing
from .plan import Host, HostPlan, Plan
from .planner import Planner
from .settings import SEARCHES, Settings
from .sources import Sources

MOST_HOSTS = 500


@dataclass(frozen=True)
class Probed:
    """What the plan role gathered from one host."""

    given: Mapping[str, Any]
    problems: Sequence[str]
    topology: Mapping[str, Any]
    info: Mapping[str, Any]


def _filled(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value not in (None, "")}


def run_folder(settings: Settings, run_id: str) -> Path:
    return Path(convert.local_path(settings.results_dir)) / run_id


def find_run(settings: Settings, name: str) -> Path:
    """By its folder, or by its id."""
    path = Path(convert.local_path(name))
    return path if path.is_dir() or "/" in name else run_folder(settings, name)


def plan_fleet(
    question: str,
    duts: Sequence[str],
    loadgens: Sequence[str],
    probed: Mapping[str, Probed],
    bundle: Path,
    sources: Sources,
    first_dut: str | None = None,
) -> Plan:
    """`duts` are those within --limit, and `first_dut` is the inventory's."""
    if not 0 < len(duts) <= MOST_HOSTS:
        raise Refusal(
            f"The inventory's dut group must hold 1 to {MOST_HOSTS} machines under test, and holds {len(duts)}."
        )
    if question == "preflight":
        question = next(
            (Settings.parse(probed[name].given)[0] for name in duts if name in probed), Settings()
        ).preflight
    defaults = {"window": "adaptive"} if question in SEARCHES else {}
    fixed = {"repeats": 1} if question == "capacity" else {}
    hosts = {
        name: Host(
            name,
            each.given,
            Settings.parse(defaults | _filled(each.given) | fixed)[0],
            Topology.from_facts(each.topology),
            each.info,
        )
        for name, each in probed.items()
    }
    problems: dict[str, tuple[str, ...]] = {
        name: ("It could not be probed; Ansible says why above.",) for name in duts if name not in hosts
    }
    plans: dict[str, HostPlan] = {}
    for name, pair in pairing.pair_up([hosts[name] for name in duts if name in hosts], loadgens, hosts).items():
        found = list(probed[name].problems)
        try:
            if isinstance(pair, Refusal):
                raise pair
            found += probed[pair.loadgen.name].problems
            plan = Planner(question, pair, sources).plan()
        except Refusal as refusal:
            found += refusal.problems
        if found:
            problems[name] = tuple(dict.fromkeys(found))
        else:
            plans[name] = plan
    settings = next((hosts[name].settings for name in duts if name in hosts), Settings())
    run_id = settings.run_id or ("serve" if question == "serve" else time.strftime("%Y%m%d-%H%M%S"))
    datasets = {file.digest: file.content for file in sources.files.values()}
    keeper = (
        _archive_host(settings.archive_host or [*loadgens, first_dut or duts[0]][0], hosts)
        if settings.archive_dir and plans
        else None
    )
    return Plan(question, run_folder(settings, run_id), bundle, plans, problems, datasets, settings, keeper)


def _archive_host(name: str, hosts: Mapping[str, Host]) -> Host:
    if name not in hosts:
        raise Refusal(
            f"The archive is on {name}, which is not among the hosts that answered. Check cpubench_archive_host."
        )
    return hosts[name]
