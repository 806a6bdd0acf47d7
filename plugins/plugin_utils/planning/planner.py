"""From a host's settings, topology and models to its plan, or to a list of every problem."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...module_utils import architecture
from ...module_utils.architecture import Architecture
from ...module_utils.errors import Refusal, present
from ...module_utils.load import SHARED_PREFIX, Load, Workload
from ...module_utils.placement import Placement, place
from . import advice, checks, datasets, models, pairing, workloads
from .models import Model
from .plan import LOOPBACK, Deployment, Host, HostPlan, Point
from .settings import QUESTIONS, Settings, targets
from .sizing import Sizer

MOST_POINTS = 10_000  # for one host
_LONGEST_FILE_TOKENS = 32_768
_MARK_TOKENS = 32  # what a system message and its mark add to phase 3's requests


@dataclass
class Sources:
    """Where the planner gets what lies outside the inventory. Each thing is read once for the whole fleet."""

    find_model: Callable[..., Model] = models.find
    files: dict[tuple[str, object], datasets.DatasetFile] = field(default_factory=dict)

    def complete(self, workload: Workload) -> Workload:
        dataset = present(workload.dataset)
        key = (dataset.name, dataset.columns)
        if key not in self.files:
            self.files[key] = datasets.read(Path(dataset.name), dict(dataset.columns))
        file = self.files[key]
        return replace(
            workload,
            dataset=replace(dataset, name=Path(dataset.name).name, digest=file.digest),
            longest_tokens=min(_LONGEST_FILE_TOKENS, file.longest_tokens(workload.output.mean)),
        )


class Planner:
    """Carries on past each problem as far as it can, so that the user hears of them all at once."""

    def __init__(self, question: str, pair: pairing.Pair, sources: Sources) -> None:
        self._question, self._pair, self._sources = question, pair, sources
        self._host: Host = pair.host
        self._settings: Settings = pair.host.settings
        self._problems: list[str] = []
        self._skipped: list[str] = []

    def plan(self) -> HostPlan:
        settings, pair = self._settings, self._pair
        runtime = loadgen_runtime = None
        address = LOOPBACK
        self._problems += checks.of_settings(settings, self._question)
        if not settings.endpoint:
            with self._noting():
                runtime = self._host.runtime(settings.runtime)
            with self._noting():
                address = pair.server_address()
        if self._question != "serve":
            with self._noting():
                loadgen_runtime = pair.loadgen.runtime(pair.loadgen_settings.runtime)
        listed = self._workloads()
        work: list[tuple[Deployment, list[Load]]] = []
        for name in settings.model:
            with self._noting():
                work += self._endpoint(name, listed) if settings.endpoint else self._served(name, listed)
        if (count := settings.repeats * sum(len(loads) for dummy, loads in work)) > MOST_POINTS:
            raise Refusal(
                *self._problems, f"The run has {count:,} points, and the limit is {MOST_POINTS:,} for a host."
            )
        if not work and not self._problems:
            self._problems.append(f"Nothing is left to measure. {' '.join(dict.fromkeys(self._skipped))}")
        deployments = tuple(deployment for deployment, loads in work)
        plan = HostPlan(
            host=self._host,
            loadgen=pair.loadgen,
            runtime=runtime,
            loadgen_runtime=loadgen_runtime,
            loadgen_settings=pair.loadgen_settings,
            address=address,
            deployments=deployments,
            # A whole pass comes before the next, so that a slow hour shows as spread and not as one bad configuration.
            points=tuple(
                Point(deployment, load, repeat)
                for repeat in range(1, settings.repeats + 1)
                for deployment, loads in work
                for load in loads
                if self._question != "serve"
            ),
            skipped=tuple(dict.fromkeys(self._skipped)),
            advice=() if settings.endpoint else tuple(advice.about(self._host, deployments)),
        )
        if problems := list(dict.fromkeys([*self._problems, *checks.of_plan(plan)])):
            raise Refusal(*problems)
        return plan

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._problems += refusal.problems

    def _workloads(self) -> list[tuple[Workload, bool]]:
        settings = self._settings
        found = []
        for phase in QUESTIONS[self._question]:
            for definition, by_name in workloads.definitions(settings.workloads):
                # A search takes the user's own workload as it is written, with its spread.
                varied = self._question == "capacity" and any(map(definition.get, workloads.SPREADS))
                with self._noting():
                    form = workloads.form(
                        definition,
                        2 if varied else phase,
                        settings.dataset,
                        settings.dataset_columns,
                        self._sources.complete,
                    )
                    if form:
                        found.append((form, by_name))
                    else:
                        lack = "no variable form" if phase == 2 else "no data set (set cpubench_dataset)"
                        self._skipped.append(f"{definition['name']} is skipped in phase {phase}: it has {lack}.")
        return found

    def _find(self, name: str) -> Model:
        return self._sources.find_model(name, self._settings.hf_token, self._host.info["folders"])

    def _loads(self, listed: list[Workload], ceiling: Callable[[Workload], int]) -> list[Load]:
        settings = self._settings
        window = settings.timing
        if self._question == "capacity":  # only where each search starts
            full, wanted = settings.mode == "offline", targets(settings.slo)
            ceilings = {workload: ceiling(workload) for workload in listed}
            return [
                Load(workload, most if full else 1, None, window, settings.stagger, () if full else wanted, most)
                for workload, most in ceilings.items()
            ]
        return [
            Load(workload, concurrency, rate, window, settings.stagger)
            for workload in listed
            for concurrency, rate in [
                *((level, None) for level in settings.concurrency),
                *((None, rate) for rate in settings.rate if workload.phase == 2),
            ]
        ]

    def _fitting(self, listed: list[tuple[Workload, bool]], model: Model, context: int | None) -> list[Workload]:
        """The workloads that the model's context holds, each with room for the chat template."""
        fitting = []
        for workload, by_name in listed:
            needed = workload.longest_tokens + model.template_tokens + (_MARK_TOKENS if workload.dataset else 0)
            if context and workload.dataset and workload.dataset.kind != SHARED_PREFIX:
                least = workload.output.mean + model.template_tokens + 2 * _MARK_TOKENS
                needed = max(least, min(needed, context))
            if not context or needed <= context:
                fitting.append(replace(workload, longest_tokens=needed))
                continue
            said = (
                f"{workload.name} ({workload.shape}) needs {needed:,} tokens, and {model.name} has a context "
                f"of {context:,}."
            )
            if by_name:
                self._problems.append(f"{said} Change cpubench_workloads or cpubench_model.")
            else:
                self._skipped.append(f"{said} It is skipped.")
        return fitting

    def _endpoint(self, name: str, listed: list[tuple[Workload, bool]]) -> list[tuple[Deployment, list[Load]]]:
        tokenizer = self._find(self._settings.tokenizer or name)
        if 3 in QUESTIONS[self._question]:
            self._skipped.append(
                "An endpoint's prefix cache cannot be switched, so phase 3 runs once and shows no gain."
            )
        loads = self._loads(self._fitting(listed, tokenizer, None), lambda workload: self._settings.max_concurrency)
        return [(Deployment(name, None, tokenizer, self._pair.remote_cpus()), loads)] if loads else []

    def _served(self, name: str, listed: list[tuple[Workload, bool]]) -> list[tuple[Deployment, list[Load]]]:
        model = shape = None
        with self._noting():
            model = self._find(name)
            self._problems += checks.of_model(model)
            shape = architecture.describe(model.config)
        placements = self._placements(shape)
        if model is None or shape is None:
            return []
        tokenizer = self._find(self._settings.tokenizer) if self._settings.tokenizer else model
        fitting = self._fitting(listed, model, shape.context_tokens)
        work = []
        for placement in placements:
            sizer = Sizer(model, shape, placement, self._host.topology, self._settings)
            if not (loads := self._loads(fitting, sizer.ceiling)):
                continue
            cache = max(map(sizer.cache_for, loads), key=lambda each: each.needed_gib)
            self._problems += checks.of_cache(sizer, loads)
            uncached = Deployment(
                name=model.name,
                model=model,
                tokenizer=tokenizer,
                loadgen_cpus=placement.loadgen_cpus or self._pair.remote_cpus(),
                placement=placement,
                cache=cache,
                kv_cache_gib=self._settings.kv_cache_gib or cache.gib_per_worker,
                max_tokens=sizer.max_tokens(loads),
                prefix_cache=False,
                most_running=max(map(sizer.streams_per_server, loads)),
            )
            work.append((uncached, loads))
            if real := [load for load in loads if load.workload.phase == 3]:
                work.append((replace(uncached, prefix_cache=True), real))
        return work

    def _placements(self, shape: Architecture | None) -> list[Placement]:
        wishes = self._pair.wishes()
        if shape:
            wishes = replace(wishes, attention_heads=shape.attention_heads, kv_heads=shape.kv_heads)
        by_cores = {}
        for cores in [*self._settings.server_cores] or (None,):
            with self._noting():
                placement = place(self._host.topology, replace(wishes, server_cores=cores))
                by_cores[len(placement.server_cpus)] = placement
        return list(by_cores.values())
