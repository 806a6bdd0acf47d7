"""A run's folder. Each finished point is written once, whole, so that whatever happens next loses nothing."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...module_utils.errors import Refusal
from ...module_utils.files import write_atomically, write_json
from .records import FORMAT, PointRecord, RunRecord

RUN = "run.json"


@dataclass(frozen=True)
class Results:
    folder: Path
    run: RunRecord
    points: list[PointRecord]  # the planned ones in their order, then a search's in the order measured


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def exists(self) -> bool:
        return (self.folder / RUN).exists()

    def write_run(self, run: RunRecord) -> None:
        write_json(self.folder / RUN, asdict(run), indent=1)

    def write_point(self, point: PointRecord) -> None:
        write_json(
            self.folder / "points" / f"{point.id}.json", {"format": FORMAT, "valid": point.valid, **asdict(point)}
        )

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
        return Results(
            self.folder, run, sorted(points, key=lambda point: (order.get(point.id, len(order)), point.opened or 0))
        )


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
