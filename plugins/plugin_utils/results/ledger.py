"""A run's folder. Each finished point is written once, whole, so that whatever happens next loses nothing."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ...module_utils.errors import Refusal
from ...module_utils.files import write_atomically, write_json
from .records import FORMAT, PointRecord, RunRecord, Scores, Tuning

RUN = "run.json"
REFERENCE = "reference"  # a copy of the run that this one is compared with
# run.json is last in each, so that a copy which has it is whole.
FIGURES = ("points/*.json", RUN)
STORED = ("scores/*.json", "tuning/*.json", "history.json", *FIGURES)


@dataclass(frozen=True)
class Results:
    folder: Path
    run: RunRecord
    points: list[PointRecord]  # the planned ones in their order, then a search's in the order measured
    tunings: dict[str, Tuning] = field(default_factory=dict)  # by host


class Ledger:
    def __init__(self, folder: Path, after_point: Callable[[], None] = lambda: None) -> None:
        self.folder, self._after_point = folder, after_point

    def exists(self) -> bool:
        return (self.folder / RUN).exists()

    def write_run(self, run: RunRecord) -> None:
        write_json(self.folder / RUN, asdict(run), indent=1)

    def write_point(self, point: PointRecord) -> None:
        write_json(
            self.folder / "points" / f"{point.id}.json", {"format": FORMAT, "valid": point.valid, **asdict(point)}
        )
        self._after_point()

    def write_scores(self, point_id: str, scores: Scores) -> None:
        write_json(self.folder / "scores" / f"{point_id}.json", {"format": FORMAT, **asdict(scores)})

    def read_scores(self, point_id: str) -> Scores | None:
        from pydantic import TypeAdapter

        path = self.folder / "scores" / f"{point_id}.json"
        return _load(path, TypeAdapter(Scores)) if path.exists() else None

    def write_tuning(self, host: str, tuning: Tuning) -> None:
        write_json(self._tuning_file(host), {"format": FORMAT, **asdict(tuning)})

    def write_raw(self, name: str, content: bytes) -> None:
        write_atomically(self.folder / "raw" / name, content)

    def read(self) -> Results:
        from pydantic import TypeAdapter

        if not self.exists():
            raise Refusal(f"{self.folder} holds no {RUN}, so it is not a run's folder.")
        run: RunRecord = _load(self.folder / RUN, TypeAdapter(RunRecord))
        adapter = TypeAdapter(PointRecord)
        points: list[PointRecord] = [_load(path, adapter) for path in sorted(self.folder.glob("points/*.json"))]
        order = {name: index for index, name in enumerate(name for host in run.hosts.values() for name in host.points)}
        points.sort(key=lambda point: (order.get(point.id, len(order)), point.opened or 0))
        tuned = {host: path for host in run.hosts if (path := self._tuning_file(host)).exists()}
        return Results(
            self.folder, run, points, {host: _load(path, TypeAdapter(Tuning)) for host, path in tuned.items()}
        )

    def _tuning_file(self, host: str) -> Path:
        return self.folder / "tuning" / f"{quote(host, safe='')}.json"


def _load(path: Path, adapter: Any) -> Any:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise Refusal(
                f"{path} has format {content['format']}, and this release reads up to {FORMAT}. Upgrade the collection."
            )
        return adapter.validate_python(content)
    except (KeyError, TypeError, ValueError) as error:
        raise Refusal(f"{path} is damaged: {' '.join(str(error).split())[:200]}") from error
