"""The reasons to refuse a run. Each says what was found, what was needed and what to change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ...module_utils import cpulist, model_files
from ...module_utils.kv_cache import GIB
from ...module_utils.placement import Placement
from ..engines import ENGINES
from . import installs
from .models import Model
from .plan import Deployment, Host, HostPlan
from .settings import Settings

_PROCESS_GIB = 2  # what a rank and its share of the server's other processes hold besides weights and cache


def of_settings(settings: Settings, question: str) -> Iterator[str]:
    if not settings.model:
        yield "cpubench_model is not set. Give a hub id, such as Qwen/Qwen3-0.6B, or a folder."
    if not settings.concurrency and not (settings.rate and question == "realistic"):
        yield "cpubench_concurrency is empty."
    if question == "serve" and (settings.endpoint or len(settings.model) > 1 or len(settings.server_cores) > 1):
        yield "serve.yml starts one server: give one cpubench_model, at most one cpubench_server_cores, and no endpoint."
    if settings.server_address in ("0.0.0.0", "::"):
        yield "cpubench_server_address must be one address of the host, which the load generator can call."
    planned = ENGINES[settings.engine].planned
    flags = [argument.partition("=")[0].replace("_", "-") for argument in settings.server_args]
    for variable, names in (("cpubench_server_args", flags), ("cpubench_server_env", list(settings.server_env))):
        yield from (
            f"{variable} sets {name}, which the plan sets. Use {planned[name]}." for name in names if name in planned
        )


def of_model(model: Model) -> Iterator[str]:
    if not model_files.weight_files(model.sizes):
        yield f"{model.name} holds no weights (*.safetensors or pytorch_model*.bin). Check cpubench_model."


def of_plan(plan: HostPlan) -> Iterator[str]:
    host = plan.host
    if not plan.settings.endpoint and (
        problem := plan.engine.cpu_problem(host.info["architecture"], host.topology.isa)
    ):
        yield problem
    for deployment in plan.deployments:
        if placement := deployment.placement:
            yield from _memory(plan, deployment, placement)
            yield from _server_host(plan, placement)
            yield from _locked(plan.loadgen, deployment.loadgen_cpus)
    for target, needs in installs.of_plan(plan):
        yield from _installable(target, needs)


def _memory(plan: HostPlan, deployment: Deployment, placement: Placement) -> Iterator[str]:
    assert deployment.model
    topology = plan.host.topology
    weights = deployment.model.weights_bytes(plan.settings.dtype) / GIB / len(placement.servers[0].ranks)
    ranks = Counter(rank.node for server in placement.servers for rank in server.ranks)
    free_mib = {node.id: node.available_mib or node.memory_mib for node in topology.nodes}
    pools = [(f"Node {node}", free_mib.get(node, topology.available_mib), count) for node, count in ranks.items()]
    for name, mib, count in [*pools, ("The cgroup", topology.cgroup.memory_available_mib, ranks.total())]:
        needed = count * (weights + deployment.kv_cache_gib + _PROCESS_GIB)
        if mib is not None and needed > mib / 1024:
            lower = "cpubench_kv_cache_gib" if plan.settings.kv_cache_gib else "cpubench_concurrency"
            spread = ", or use cpubench_layout: tensor_parallel" if len(ranks) < len(topology.nodes) else ""
            yield (
                f"{name} has {mib / 1024:.1f} GiB free; the weights of {deployment.name} ({count * weights:.1f} GiB), "
                f"cache ({count * deployment.kv_cache_gib} GiB) and processes ({count * _PROCESS_GIB} GiB) need "
                f"{needed:.1f}. Lower {lower}{spread}."
            )


def _server_host(plan: HostPlan, placement: Placement) -> Iterator[str]:
    host = plan.host
    if busy := {plan.settings.port, *plan.server_ports(placement)} & set(host.info["listening_ports"]):
        yield f"Port {cpulist.render(busy)} is busy. Set another cpubench_port, or run teardown.yml if the server is ours."
    quota = host.topology.cgroup.cpu_limit_cores
    if plan.runtime == "native" and quota and quota < len(placement.server_cpus):
        yield (
            f"The cgroup allows {quota:g} cores of CPU time, and would throttle a server of "
            f"{len(placement.server_cpus)}. Lower cpubench_server_cores."
        )
    if plan.runtime == "native" and len(placement.servers) > 1 and not host.info["haproxy"]:
        yield "Replicas need HAProxy, which is not installed. Run prepare_host.yml, or change cpubench_layout."
    yield from _locked(host, placement.server_cpus)


def _locked(host: Host, cpus: frozenset[int]) -> Iterator[str]:
    if held := cpulist.parse(host.info["locked_cpus"]) & host.whole_cores(cpus):
        yield f"Another run holds CPUs {cpulist.render(held)} of {host.name}. Wait for it, use other cores, or run teardown.yml."


def _installable(host: Host, needs: installs.Needs) -> Iterator[str]:
    if any(each.get("python") is None and each.get("packages") for each in needs.software):
        yield f"{host.name} has no Python 3.10 to 3.13, which the native runtime needs. Run prepare_host.yml, or use a container."
    free_mib = {host.info["home"]: host.info["free_mib"]}
    free_mib |= {f"{name}'s storage": each.get("free_mib", 0) for name, each in host.info["runtimes"].items()}
    for place, mib in needs.disk_mib(host).items():
        if mib > free_mib[place]:
            yield (
                f"On {host.name}, {place} has {free_mib[place] / 1024:.1f} GiB of disk free, and this run needs about "
                f"{mib / 1024:.1f}. Free some, or set cpubench_home."
            )
