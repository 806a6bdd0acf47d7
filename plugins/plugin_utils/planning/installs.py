"""What has to be on each host before measuring, and where it goes.

Paths follow from content, so they are known in advance.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .models import Model
from .plan import Host, HostPlan, digest

GUIDELLM_VERSION = "0.8.1"
_GUIDELLM_IMAGE = f"ghcr.io/vllm-project/guidellm:v{GUIDELLM_VERSION}"
_GUIDELLM_PACKAGES = ("torch==2.13.0", f"guidellm=={GUIDELLM_VERSION}")
_BALANCER_IMAGE = "docker.io/library/haproxy:3.2"
_TOOLS = ("psutil>=5.9", "huggingface-hub>=0.30")
_SOFTWARE_MIB = {"tools": 100, "server": 4096, "balancer": 200, "guidellm": 2048}

Software = dict[str, Any]  # the arguments of the software module


@dataclass
class Needs:
    roles: dict[str, Software] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)  # by the folder that each goes in

    @property
    def software(self) -> list[Software]:
        return list(self.roles.values())

    def disk_mib(self, host: Host) -> dict[str, int]:
        """The disk that is still needed in each place."""
        home, installed = host.info["home"], host.info["installed"]
        weights = (
            model.sizes[name] for path, model in self.models.items() if path not in installed for name in model.files
        )
        needed = {home: 256 + sum(weights) // 2**20}
        for role, each in self.roles.items():
            if "image" in each:
                # Docker lists an image without its default registry.
                place, pulled = f"{each['runtime']}'s storage", host.info["runtimes"][each["runtime"]]["images"]
                lacking = not any(each["image"].endswith(name.removesuffix(":latest")) for name in pulled)
            else:
                place, lacking = home, bool(each.get("packages")) and each["venv"] not in installed
            needed[place] = needed.get(place, 0) + (_SOFTWARE_MIB[role] if lacking else 0)
        return needed


def _venv(host: Host, name: str, python: str | None, packages: Iterable[str], remove: Iterable[str] = ()) -> Software:
    content = {"packages": list(packages), "remove": list(remove)}
    return {"venv": f"{host.info['home']}/venvs/{name}-{digest(content)}", "python": python, **content}


def tools(host: Host) -> Software:
    return _venv(host, "tools", host.info["python"], _TOOLS)


def server(plan: HostPlan) -> Software:
    host, settings = plan.host, plan.settings
    if plan.runtime != "native":
        return {"runtime": plan.runtime, "image": settings.image or plan.engine.image(host.info["architecture"])}
    if settings.native_venv:
        return {"venv": settings.native_venv}
    packages = settings.native_packages or plan.engine.native_packages(host.info["architecture"])
    return _venv(host, settings.engine, host.info["native_python"], packages, settings.native_remove)


def balancer(plan: HostPlan) -> Software:
    return {"runtime": plan.runtime, "image": plan.settings.balancer_image or _BALANCER_IMAGE}


def guidellm(plan: HostPlan) -> Software:
    settings = plan.loadgen_settings
    if plan.loadgen_runtime != "native":
        return {"runtime": plan.loadgen_runtime, "image": settings.guidellm_image or _GUIDELLM_IMAGE}
    if settings.guidellm_venv:
        return {"venv": settings.guidellm_venv}
    return _venv(plan.loadgen, "guidellm", plan.loadgen.info["native_python"], _GUIDELLM_PACKAGES)


def model_path(host: Host, model: Model) -> str:
    if model.revision is None:
        return model.folder
    return f"{host.info['home']}/models/{model.name.replace('/', '--')}--{model.revision[:12]}"


def bundle_path(host: Host, bundle_name: str) -> str:
    return f"{host.info['home']}/agent/{bundle_name}"


def of_plan(plan: HostPlan) -> Iterator[tuple[Host, Needs]]:
    own = Needs()
    if plan.runtime:
        own.roles = {"tools": tools(plan.host), "server": server(plan)}
        served = [each for each in plan.deployments if each.model and each.placement]
        own.models = {
            model_path(plan.host, each.model): each.model for each in served if each.model and each.model.revision
        }
        if plan.runtime != "native" and any(each.placement and len(each.placement.servers) > 1 for each in served):
            own.roles["balancer"] = balancer(plan)
    if plan.loadgen_runtime and plan.loadgen is plan.host:
        own.roles["guidellm"] = guidellm(plan)
    elif plan.loadgen_runtime:
        yield plan.loadgen, Needs({"guidellm": guidellm(plan)})
    yield plan.host, own


def for_roles(plans: Iterable[HostPlan], bundle_name: str) -> dict[str, dict[str, Any]]:
    """For each host, the inputs of the agent, server and guidellm roles."""
    inputs: dict[str, dict[str, Any]] = {}
    for host, needs in (pair for plan in plans for pair in of_plan(plan)):
        empty: dict[str, Any] = {name: [] for name in ("tools", "server", "guidellm", "models")}
        entry = inputs.setdefault(host.name, {"bundle": bundle_path(host, bundle_name), **empty})
        for role, each in needs.roles.items():
            listed = entry["server" if role == "balancer" else role]
            listed += [] if each in listed else [each]
        python = f"{tools(host)['venv']}/bin/python"
        entry["models"] += [
            {"repo": model.name, "revision": model.revision, "files": model.files, "dest": path, "python": python}
            for path, model in needs.models.items()
        ]
    return inputs
