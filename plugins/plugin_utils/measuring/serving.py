"""Leaving each host's planned server running, once it has been seen to run as planned."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from ...module_utils.errors import Refusal
from ..planning.plan import Host, Plan
from ..planning.units import Units
from .fleet import side_by_side
from .link import HostLost, Link
from .servers import KEY_FILE, Servers


def serve(
    plan: Plan, connect: Callable[[Host], Link], say: Callable[[str], None]
) -> tuple[dict[str, str], dict[str, str]]:
    """The base URL of each host that is serving, and why each other host is not."""
    fleet = {
        name: Servers(Units(plan, each, each.deployments[0]), connect(each.host)) for name, each in plan.hosts.items()
    }

    def stop(name: str) -> None:
        with suppress(HostLost):
            fleet[name].session.stop()

    def start(name: str) -> None:
        servers = fleet[name]
        try:
            servers.start(to_stay=True)
            servers.await_ready()
            if reasons := servers.read_back().reasons:
                raise Refusal(*reasons)
        except Refusal:
            stop(name)
            raise
        for remark in servers.remarks:
            say(f"[{name}] {remark}")
        key = f"; its key is in {servers.session.folder}/{KEY_FILE}" if servers.key else ""
        say(f"[{name}] Serving at {servers.front_url}/v1, with its placement verified{key}. teardown.yml stops it.")

    failures = side_by_side(plan.hosts, start, stop, say)
    return {name: f"{servers.front_url}/v1" for name, servers in fleet.items() if name not in failures}, failures
