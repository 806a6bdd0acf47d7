"""The places that keep runs: the results folder on the controller, and the archive on a host."""

from __future__ import annotations

import base64
import gzip
import json
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...module_utils.errors import Refusal
from ...module_utils.files import newest, read_json, write_atomically
from ..planning.plan import Host, Plan
from ..planning.settings import SEARCHES
from ..results import history
from ..results.ledger import FIGURES, REFERENCE, RUN, STORED
from .link import HostLost, Link


class Archive:
    """AWX deletes a job's folder, on cancelling too, so each file is copied as soon as its point is finished."""

    def __init__(self, link: Link, host: Host, root: str, cpus: frozenset[int]) -> None:
        self._host, self._root = host, root
        self._link, self._cpus = link, cpus
        self._copied: dict[Path, int] = {}
        self._sender = ThreadPoolExecutor(1)

    def get(self, pattern: str, most: int | None = None) -> dict[str, bytes]:
        found = self._link.call(self._cpus, "archive.get", root=self._root, pattern=pattern, most=most)
        return {name: gzip.decompress(base64.b64decode(content)) for name, content in found.items()}

    def restore(self, folder: Path) -> None:
        """What an earlier attempt at this run stored. A run that has finished there wins over the controller's copy."""
        if not (found := self.get(f"{folder.name}/{RUN}")):
            return
        theirs, ours = json.loads(*found.values()), read_json(folder / RUN)
        if ours and ours["started"] != theirs["started"]:
            raise Refusal(f"{self} holds another run named {folder.name}. Set another cpubench_run_id.")
        for pattern in STORED:
            for name, content in self.get(f"{folder.name}/{pattern}").items():
                if (theirs["finished"] and not (ours and ours["finished"])) or not (folder.parent / name).exists():
                    write_atomically(folder.parent / name, content)

    def save_soon(self, folder: Path) -> None:
        """No host's lease waits on the archive. What cannot be sent now goes with the next point."""
        self._sender.submit(self._send, folder)

    def save(self, folder: Path) -> None:
        self._sender.submit(self._send, folder).result()

    def __str__(self) -> str:
        return f"{self._root} on {self._host.name}"

    def _send(self, folder: Path) -> None:
        stamps = {path: path.stat().st_mtime_ns for path in folder.rglob("[!.]*") if path.is_file()}
        news = {path: stamp for path, stamp in stamps.items() if self._copied.get(path) != stamp}
        files = {
            str(path.relative_to(folder.parent)): base64.b64encode(gzip.compress(path.read_bytes(), 1)).decode()
            for path in sorted(news, key=lambda path: path.name == RUN)
        }
        try:
            self._link.call(self._cpus, "archive.put", root=self._root, files=files)
        except (HostLost, Refusal) as error:
            raise Refusal(f"Cannot write to cpubench_archive_dir, {self}: {error}") from error
        self._copied |= news


def open_archive(plan: Plan, connect: Callable[[Host], Link]) -> Archive | None:
    if not (host := plan.archive_host):
        return None
    # Copying is other work, so it keeps to the load generator's cores or, failing those, the housekeeping ones.
    sides = [(each, deployment) for each in plan.hosts.values() for deployment in each.deployments]
    free = [deployment.loadgen_cpus for each, deployment in sides if each.loadgen.name == host.name]
    free += [each.placement.housekeeping_cpus for own, each in sides if own.host.name == host.name and each.placement]
    return Archive(connect(host), host, str(plan.settings.archive_dir), [*free, host.topology.allowed_cpus][0])


def gather_history(plan: Plan, archive: Archive | None) -> None:
    """Copy in the reference, and earlier runs' figures, so that the run's folder is all that its report needs."""
    folder, reference = plan.folder, plan.settings.reference

    def get(pattern: str, most: int | None = None) -> dict[str, bytes]:
        return archive.get(pattern, most) if archive else newest(folder.parent, pattern, most)

    history.store(folder, get(f"*/{history.SUMMARY}", history.MOST_RUNS))
    if not reference or reference == folder.name or plan.question in SEARCHES:
        return
    path = Path(reference).expanduser()
    if (path / RUN).exists():
        files = {name: content for pattern in FIGURES for name, content in newest(path, pattern).items()}
    else:
        found = (
            each for pattern in FIGURES if path.name == reference for each in get(f"{reference}/{pattern}").items()
        )
        files = {name.partition("/")[2]: content for name, content in found}
    if RUN not in files:
        raise Refusal(f"cpubench_reference is {reference}, which is neither a run's folder nor the id of a stored run.")
    shutil.rmtree(folder / REFERENCE, ignore_errors=True)
    for name, content in files.items():
        write_atomically(folder / REFERENCE / name, content)
