"""Things about a host that do not stop a run, but that a reader of its figures should know."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...module_utils.hardware import UNKNOWN
from .plan import Deployment, Host


def nodes_per_socket(host: Host) -> int:
    sockets = {core.socket for core in host.topology.cores}
    return max(1, len({core.node for core in host.topology.cores} - {None}) // len(sockets))


def about(host: Host, deployments: Iterable[Deployment]) -> Iterator[str]:
    needed = max((each.cache.gib_per_worker for each in deployments if each.cache), default=0)
    if (given := host.settings.kv_cache_gib) and given < needed:
        yield (
            f"cpubench_kv_cache_gib is {given}, and the heaviest load wants {needed}, so requests may queue "
            "or be preempted."
        )
    hardware, isa = host.info["hardware"], host.topology.isa
    if "xeon" in hardware["cpu_model"].lower() and "amx_bf16" not in isa:
        yield (
            "This Xeon shows no AMX, which does most of BF16 prefill. From the 4th generation on, a hypervisor "
            "or an old kernel hides it."
        )
    if not {"amx_bf16", "avx512_bf16", "bf16"} & set(isa) and host.settings.dtype == "bfloat16":
        yield "The CPU has no BF16 instructions, so bfloat16 is emulated. Compare cpubench_dtype: float32."
    if (nodes := nodes_per_socket(host)) > 1:
        yield (
            f"Sub-NUMA clustering is on ({nodes} nodes a socket), and a rank stays on one node. Measure with it "
            "off too, and compare."
        )
    if hardware["governor"] not in ("performance", UNKNOWN):
        yield f"The governor is {hardware['governor']}, so clocks vary with load. prepare_host.yml sets performance."
    if hardware["numa_balancing"] not in ("0", UNKNOWN) and len(host.topology.nodes) > 1:
        yield "NUMA balancing is on, and its page faults add noise. prepare_host.yml turns it off."
    if hardware["huge_pages"] not in ("always", UNKNOWN):
        yield (
            f"Transparent huge pages are set to {hardware['huge_pages']}, so weights may lie in small pages. "
            "prepare_host.yml turns them on."
        )
    if hardware["swap_mib"] not in ("0", UNKNOWN):
        yield "Swap is on. A point during which the host swaps is invalid."
    if hardware["hypervisor"] == "yes":
        yield (
            "This is a virtual machine: its cores and nodes may not be the hardware's, and other guests share "
            "its memory bandwidth."
        )
    if len({len(core.cpus) for core in host.topology.cores}) > 1:
        yield (
            "The cores are not all alike, and a rank runs at the pace of its slowest. Choose alike ones with "
            "cpubench_server_cpus."
        )
