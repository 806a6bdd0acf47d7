"""The one measuring path. A question asks it for points, and it starts and stops servers only when it must."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...module_utils.errors import Refusal
from ..planning.plan import Deployment, HostPlan, Plan, Point, digest, duration_s
from ..planning.search import Search
from ..planning.units import Units
from ..results.ledger import Ledger
from ..results.records import Configuration, PointRecord
from ..wording import counted, duration, figure
from .trial import Links, Trial


class Bench:
    def __init__(
        self,
        run: Plan,
        plan: HostPlan,
        links: Links,
        ledger: Ledger,
        done: Mapping[str, PointRecord],
        say: Callable[[str], None],
    ) -> None:
        self._run, self._plan, self._links, self._ledger, self._done = run, plan, links, ledger, done
        self._say: Callable[[str], None] = lambda line: say(f"[{plan.host.name}] {line}")
        self._trial: Trial | None = None
        self._serving: tuple[Deployment, int] | None = None
        self._broken: dict[Deployment, str] = {}
        self._proven: set[Deployment] = set()
        self._start_s = 0.0
        # A resumed run keeps its prompts, so that both sides of phase 3 match. An endpoint may have cached them.
        self._salt = secrets.token_hex() if plan.settings.endpoint else run.folder.name
        self._closed = False

    def answer(self) -> None:
        """Measure each planned point and, where it starts a search, the levels that the search chooses."""
        planned = self._plan.points
        for index, point in enumerate(planned):
            position, later = f"{index + 1}/{len(planned)}", planned[index + 1 :]
            records = [self.measure(point, position, later)]
            while load := Search(records, self._plan.settings.search == "rate").next_load():
                records.append(self.measure(replace(point, load=load), position, later))

    def measure(self, point: Point, position: str, later: Sequence[Point]) -> PointRecord:
        """From the ledger if an earlier attempt at this run measured it, which is all that resuming takes."""
        if known := self._done.get(point.id(self._plan.host.name)):
            return known
        blank = PointRecord(
            point.id(self._plan.host.name), self._configuration(point.deployment), point.load, point.repeat, []
        )
        title = (
            f"{position} {point.load.workload.name} ({point.load.workload.shape}), {point.load.level}, "
            f"pass {point.repeat}"
        )
        try:
            if point.deployment in self._broken:
                raise Refusal(self._broken[point.deployment])
            trial = self._trial_for(point)
            left = [each for each in later if not self._done or each.id(self._plan.host.name) not in self._done]
            ends = time.monotonic() + duration_s([point, *left], self._start_s) - self._start_s
            self._say(f"{title}; {duration(ends - time.monotonic())} left")
            # The same seed with the prefix cache off and on, so that both get the same requests.
            seed = int(
                digest(self._salt, point.deployment.name, point.deployment.cores, point.load, point.repeat)[:7], 16
            )
            record = trial.measure(point, blank, seed, lambda progress: self._show(progress, ends))
            self._proven.add(point.deployment)
        except Refusal as refusal:
            if point.deployment not in self._proven:  # it has never worked, so starting it again would fail again
                self._broken[point.deployment] = str(refusal)
            self._proven.discard(point.deployment)
            self.stop()
            record = replace(blank, reasons=[str(refusal)])
        if self._closed:
            raise InterruptedError
        self._ledger.write_point(record)
        self._say(f"{title} is INVALID. {' '.join(record.reasons)}" if record.faulty else _result(record))
        return record

    def stop(self) -> None:
        trial, self._trial = self._trial, None
        if trial:
            trial.stop()

    def close(self) -> None:
        """Stop for good. Another thread may call this."""
        self._closed = True
        self.stop()

    def _trial_for(self, point: Point) -> Trial:
        deployment = point.deployment
        wanted = (deployment, point.repeat if deployment.placement else 0)
        if self._trial and self._trial.usable and self._serving == wanted:
            return self._trial
        self.stop()
        if self._closed:
            raise InterruptedError
        if placement := deployment.placement:
            cache = "on" if deployment.prefix_cache else "off"
            self._say(
                f"Starting {deployment.name} on {counted(len(placement.server_cpus), 'core')}, prefix cache {cache}"
            )
        began = time.monotonic()
        trial = self._trial = Trial(Units(self._run, self._plan, deployment), self._links, self._ledger)
        self._serving = wanted
        trial.start()
        self._start_s = time.monotonic() - began if placement else 0
        return trial

    def _configuration(self, deployment: Deployment) -> Configuration:
        placement, model, settings = deployment.placement, deployment.model, self._plan.settings
        return Configuration(
            host=self._plan.host.name,
            engine=settings.engine if placement else "endpoint",
            model=deployment.name,
            precision=model.precision(settings.dtype) if model else None,
            isolation=placement.isolation if placement else "unverified",
            layout=placement.layout if placement else None,
            server_cores=deployment.cores,
            prefix_cache=deployment.prefix_cache,
        )

    def _show(self, progress: Mapping[str, Any] | None, ends: float) -> None:
        so_far = "warming up"
        if progress:
            so_far = f"{figure(progress['output_tokens_per_s'])} tokens/s over {progress['measured_s']:.0f} s so far"
        self._say(f"    {so_far}; {duration(ends - time.monotonic())} left")


def _result(record: PointRecord) -> str:
    client = record.client
    if record.abandoned or client is None:
        return f"    {record.reasons[0]}"
    return (
        f"    {figure(client.output_tokens_per_s)} output tokens/s, TTFT {figure(client.ttft_ms.mean)} ms, "
        f"TPOT {figure(client.tpot_ms.mean)} ms, {counted(client.requests, 'request')}"
    )
