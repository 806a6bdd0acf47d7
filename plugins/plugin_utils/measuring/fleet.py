"""Running every host's work side by side, each at its own pace, in a thread of its own."""

from __future__ import annotations

import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from ...module_utils import processes
from ...module_utils.errors import Refusal
from ..planning.plan import HostPlan
from .link import HostLost

Resource = tuple[str, object]


class Turns:
    """Hosts whose plans need the same cores or port of one machine go one after another."""

    def __init__(self) -> None:
        self._held: set[Resource] = set()
        self._freed = threading.Condition()

    @contextmanager
    def take(self, resources: set[Resource], on_wait: Callable[[], None]) -> Iterator[None]:
        with self._freed:
            if self._held & resources:
                on_wait()
            self._freed.wait_for(lambda: not self._held & resources)
            self._held |= resources
        try:
            yield
        finally:
            with self._freed:
                self._held -= resources
                self._freed.notify_all()


def resources(plan: HostPlan) -> set[Resource]:
    found: set[Resource] = set()
    for deployment in plan.deployments:
        claims = [(plan.loadgen, deployment.loadgen_cpus)]
        if placement := deployment.placement:
            claims.append((plan.host, placement.server_cpus))
            ports = {plan.settings.port, *plan.server_ports(placement)}
            found |= {(plan.host.info["machine"], (plan.host.info["network"], port)) for port in ports}
        else:
            found.add(("endpoint", (plan.settings.endpoint, plan.loadgen.info["machine"])))
        if plan.replan and placement:  # the tuner may take any core that the load generator leaves
            claims.append((plan.host, plan.host.topology.allowed_cpus))
        if not plan.shares_cpus(deployment):
            found |= {(host.info["machine"], cpu) for host, cpus in claims for cpu in host.whole_cores(cpus)}
    return found


def side_by_side(
    plans: Mapping[str, HostPlan],
    work: Callable[[str], None],
    abandon: Callable[[str], None],
    say: Callable[[str], None],
) -> dict[str, str]:
    """Do each host's `work`, and return why each one that failed did.

    If the playbook is stopped, `abandon` them all.
    """
    turns = Turns()
    failures: dict[str, str] = {}

    def attend(name: str) -> None:
        try:
            with turns.take(
                resources(plans[name]), lambda: say(f"[{name}] Waiting for cores that another host is using")
            ):
                work(name)
        except (Refusal, HostLost, OSError) as error:
            failures[name] = str(error)
        except Exception:  # a fault of ours on one host must not cost the others their night
            failures[name] = traceback.format_exc()

    threads = [threading.Thread(target=attend, args=(name,), daemon=True) for name in plans]
    with _off_the_servers_cores(plans.values()), _stop_requested() as stopping:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and not stopping():
                thread.join(0.5)
        if stopping():
            with ThreadPoolExecutor(len(plans)) as pool:
                list(pool.map(abandon, plans))
            os._exit(1)  # nobody is left to take a result, and sending one could block for ever
    return failures


@contextmanager
def _stop_requested() -> Iterator[Callable[[], bool]]:
    """Ansible signals this worker on Ctrl-C. When the playbook is killed outright, the worker only loses its parent."""
    parent = os.getppid()
    signalled = threading.Event()
    earlier = {
        number: signal.signal(number, lambda *details: signalled.set()) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield lambda: signalled.is_set() or os.getppid() != parent
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def _off_the_servers_cores(plans: Iterable[HostPlan]) -> Iterator[None]:
    """When the controller is also a machine under test, Ansible itself is other work."""
    here = processes.boot_id()
    taken = {
        cpu
        for plan in plans
        if plan.host.info["machine"] == here
        for deployment in plan.deployments
        if deployment.placement
        for cpu in plan.host.whole_cores(deployment.placement.server_cpus) - deployment.placement.housekeeping_cpus
    }
    if not taken:
        yield
        return
    before = frozenset(os.sched_getaffinity(0))

    def move(cpus: frozenset[int]) -> None:
        for process in processes.family(os.getppid()):
            with suppress(OSError):  # it has just exited
                processes.pin(process.pid, cpus)

    move(before - taken or before)
    try:
        yield
    finally:
        move(before)
