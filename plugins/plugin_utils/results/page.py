"""report.html: one file that works offline. Text goes in through Jinja's escaping or as JSON, never as markup."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import jinja2

from ...module_utils import cpulist
from ...module_utils.distribution import samples_needed
from ..wording import ISOLATION, figure
from . import tuning
from .ledger import Results
from .records import HostRecord, PointRecord, Series
from .summary import Row, grouped
from .sweeps import Labels, Sweep

_TEMPLATES = Path(__file__).with_name("templates")
_MOST_TIMELINE_STEPS = 60


def render(
    results: Results,
    rows: list[Row],
    flat: list[dict[str, Any]],
    sweeps: list[Sweep],
    derived: dict[str, Any],
) -> str:
    from plotly.offline import get_plotlyjs

    labels = Labels(rows)
    saturated = {id(sweep.saturation.row): sweep.saturation.cause for sweep in sweeps if sweep.saturation}
    shown = [
        {
            **values,
            "label": labels.of(row),
            "level": row.load.level,
            "faulty": row.faulty,
            "saturation": saturated.get(id(row)),
        }
        for row, values in zip(rows, flat, strict=True)
    ]
    data = {
        "rows": [{name: _short(value) for name, value in values.items()} for values in shown],
        "points": [_point(point, labels.of(row)) for row in rows for point in row.points],
        "trends": derived["trends"],
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda value: figure(value, "–")
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html").render(
        **derived,
        tunings=results.tunings,
        quality=tuning.quality,
        run=results.run,
        models=list(dict.fromkeys(row.configuration.model for row in rows)),
        rows=shown,
        data=data,
        maps={name: _core_maps(host) for name, host in results.run.hosts.items()},
        isolation=ISOLATION,
        samples_needed=samples_needed,
        as_json=lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
        plotly=get_plotlyjs(),
    )


def _short(value: Any) -> Any:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _thinned(series: Series | None) -> Series | None:
    if not series:
        return None
    step = -(-len(series["t_s"]) // _MOST_TIMELINE_STEPS) or 1
    return {name: [_short(value) for value in values[::step]] for name, values in series.items()}


def _point(point: PointRecord, label: str) -> dict[str, Any]:
    return {
        "label": f"{label}, {point.load.level}, pass {point.repeat}",
        "reasons": point.reasons if point.faulty else [],
        "notes": point.notes + point.remarks + ([] if point.faulty else point.reasons),
        "guards": [[guard.name, _short(guard.value), _short(guard.limit)] for guard in point.guards],
        "client": _thinned(point.client_timeline),
        "server": _thinned(point.server.timeline if point.server else None),
        "system": _thinned(point.system.timeline if point.system else None),
    }


def _core_maps(host: HostRecord) -> list[dict[str, Any]]:
    """For each distinct placement, every physical core with its role, by socket and node."""
    maps = []
    for deployment in {repr(each["placement"]): each for each in host.deployments if "placement" in each}.values():
        placement = deployment["placement"]
        roles = dict.fromkeys(cpulist.parse(placement["loadgen"]["cpus"]), "loadgen")
        for server in placement["servers"]:
            roles |= dict.fromkeys(cpulist.parse(server["reserved_cpus"]), "reserved")
        for index, rank in enumerate(rank for server in placement["servers"] for rank in server["ranks"]):
            roles |= dict.fromkeys(cpulist.parse(rank["cpus"]), f"rank{index % 2}")
        nodes = {
            place: [
                (core["cpus"], next((roles[cpu] for cpu in cpulist.parse(core["cpus"]) if cpu in roles), "idle"))
                for core in cores
            ]
            for place, cores in grouped(host.topology["cores"], lambda core: (core["socket"], core["node"])).items()
        }
        maps.append({"placement": placement, "nodes": nodes})
    return maps
