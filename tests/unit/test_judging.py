from dataclasses import fields, replace

import pytest
from ansible_collections.cpubench.llm.plugins.module_utils.jobs import Outcome, Tally
from ansible_collections.cpubench.llm.plugins.module_utils.load import STANDARD, Load
from ansible_collections.cpubench.llm.plugins.plugin_utils.measuring import guards, read_back
from ansible_collections.cpubench.llm.plugins.plugin_utils.measuring.session import trouble
from ansible_collections.cpubench.llm.plugins.plugin_utils.planning.method import LIMITS
from ansible_collections.cpubench.llm.plugins.plugin_utils.planning.units import Units
from ansible_collections.cpubench.llm.plugins.plugin_utils.results.records import SystemTrack
from support.machines import machine, plan_of, probed
from support.records import CHAT, CLIENT, server_track

OUTCOME = Outcome(0, 2, 10, 50, None, "", CLIENT, {}, (), Tally(1000, 40, 10, 0), 20, 1, ())
# What an honest run on a cloud VM shows.
SYSTEM = replace(SystemTrack(*[0] * len(fields(SystemTrack))), other_work_cores=0.06, steal_percent=3)


def reasons(outcome=None, client=None, system=None, server=None, rate=None, isolated=True):
    evidence = guards.Evidence(
        Load(CHAT, None if rate else 2, rate, STANDARD, True),
        replace(OUTCOME, client=replace(CLIENT, **(client or {})), **(outcome or {})),
        server_track(**{"output_tokens": 1012, "first_tokens": 41, **(server or {})}),
        replace(SYSTEM, **(system or {})),
        8,
        isolated,
    )
    return guards.reasons(evidence, guards.measured(evidence, LIMITS))


def test_an_honest_window_is_valid():
    assert (
        reasons()
        == reasons(rate=1, client={"in_flight": (2, 9)})
        == reasons(system={"other_work_cores": 1}, isolated=False)
        == []
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"system": {"other_work_cores": 0.5}}, "Other work took 0.50"),
        ({"system": {"steal_percent": 20}}, "hypervisor stole 20%"),
        ({"system": {"throttled_percent": 9}}, "throttled"),
        ({"system": {"swap_mib_per_s": 5}}, "swapping"),
        ({"outcome": {"worker_cpu_percent": 97}}, "load generator was saturated"),
        ({"outcome": {"worker_lag_ms": 40}}, "load generator was saturated"),
        ({"outcome": {"steady_at": 20}}, "still starting up"),
        ({"client": {"concurrency_mean": 1.5}}, "25% below the target"),
        ({"client": {"errors": 1}}, "1 of 41 requests failed"),
        ({"client": {"requests": 0}}, "No request finished"),
        ({"client": {"silence_s": 12}}, "seems to have hung"),
        ({"server": {"output_tokens": 1100}}, "someone else's requests"),
        ({"server": {"first_tokens": 50}}, "someone else's requests"),
        ({"rate": 1, "client": {"in_flight": (5, 45)}}, "cannot keep up"),
    ],
)
def test_each_guard_voids_a_window_by_itself(change, reason):
    [found] = reasons(**change)
    assert reason in found


def read(
    threads=None, memory=None, api="16-31", cache='num_gpu_blocks="1024",block_size="128",enable_prefix_caching="False"'
):
    run = plan_of({"a": probed("a", machine(nodes=2), kv_cache_gib=2)})
    units = Units(run, run.hosts["a"], run.hosts["a"].deployments[0])

    def worker(rank, cpus, node):
        bound = {**{str(cpu): 1 for cpu in cpus}, "16-31": 5}
        return {
            "pid": 9 - rank,
            "title": f"VLLM::Worker_TP{rank}",
            "worker": True,
            "threads": bound,
            "memory_mib": {node: 990, "0": 10},
        }

    last = worker(1, range(25, 32), "3")
    last |= {"threads": threads or last["threads"], "memory_mib": memory or last["memory_mib"]}
    processes = [{"title": "vllm", "worker": False, "threads": {api: 3}}, last, worker(0, range(17, 24), "2")]
    facts = units.deployment.engine.facts({"/metrics": f"vllm:cache_config_info{{{cache}}} 1"}, "")
    return read_back.judge(units, {"server0": processes}, {"server0": facts}).reasons


def test_placement_as_planned_reads_back_clean():
    assert read() == read(threads={"25-31": 7}) == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"threads": {"16-31": 7}}, "rank 1 has no thread bound to CPUs 25-31"),
        ({"threads": {"25": 7}}, "rank 1 has no thread bound to CPUs 26-31"),
        ({"memory": {"3": 800, "2": 200}}, "rank 1 has 20% of its memory on node 2"),
        ({"api": "0-31"}, "vllm may run on CPUs 0-15"),
        ({"cache": 'num_gpu_blocks="1024",block_size="128",enable_prefix_caching="True"'}, "prefix cache is on"),
        ({"cache": 'num_gpu_blocks="512",block_size="128",enable_prefix_caching="False"'}, "holds 65,536 tokens"),
    ],
)
def test_each_departure_from_the_plan_is_named(change, reason):
    [found] = read(**change)
    assert reason in found


def test_a_death_is_explained_by_its_root_cause():
    log = (
        "(Worker) ERROR ValueError: no memory\n(APIServer) RuntimeError: Engine core initialization failed. "
        "See root cause above.\n"
    )
    assert (
        trouble({"exited": {"server0": {"exit": 1, "log": log}}})
        == "server0 exited with code 1. Its log says: ValueError: no memory"
    )
