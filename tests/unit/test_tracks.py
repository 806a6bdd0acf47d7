import random

import numpy
import pytest
from ansible_collections.cpubench.llm.agent.servers import memory_by_node
from ansible_collections.cpubench.llm.plugins.module_utils import client_track
from ansible_collections.cpubench.llm.plugins.module_utils.client_track import Request
from ansible_collections.cpubench.llm.plugins.module_utils.distribution import Distribution
from ansible_collections.cpubench.llm.plugins.module_utils.isolation import Wishes
from ansible_collections.cpubench.llm.plugins.module_utils.jobs import Scrape
from ansible_collections.cpubench.llm.plugins.module_utils.load import STANDARD, Window
from ansible_collections.cpubench.llm.plugins.module_utils.placement import place
from ansible_collections.cpubench.llm.plugins.plugin_utils.measuring import server_track, system_track
from hypothesis import given
from hypothesis import strategies as st
from support.machines import machine
from support.records import streams


@given(st.integers(0, 1000), st.integers(200, 600), st.sampled_from([50, 95, 99]))
def test_merged_percentiles_match_the_samples(seed, count, percent):
    chance = random.Random(seed)
    values = [chance.lognormvariate(3, 1) for dummy in range(count)]
    merged = Distribution.merged([Distribution.of(values[:50]), Distribution.of(values[50:])])
    assert merged.mean == pytest.approx(numpy.mean(values))
    assert merged.percentile(percent) == pytest.approx(
        numpy.percentile(values, percent, method="inverted_cdf"), rel=0.0021
    )


@pytest.mark.parametrize(("percent", "needed"), [(50, 4), (95, 40), (99, 200)])
def test_a_percentile_is_withheld_without_enough_samples(percent, needed):
    assert Distribution.of([1] * (needed - 1)).percentile(percent) is None
    assert Distribution.of([1] * needed).percentile(percent) == 1


def test_the_client_counts_the_tokens_inside_the_window():
    client = client_track.reduce(streams(4), 10.01, 50.01)
    assert (client.output_tokens_per_s, client.total_tokens_per_s, client.requests) == (4 * 31 / 2, 4 * 131 / 2, 80)
    means = (client.ttft_ms.mean, client.tpot_ms.mean, client.itl_ms.mean, client.e2e_s.mean, client.concurrency_mean)
    assert means == pytest.approx((500, 50, 50, 2, 4))


def test_throughput_needs_no_finished_request_and_a_lead_in_has_no_latency():
    lead_in = Request(0, 3, 10, True, [1, 2, 3], [1, 1, 1], 3, 3)
    client = client_track.reduce([lead_in, Request(3, 9, 10, stamps=[3.5], counts=[1])], 0, 4)
    assert (client.output_tokens_per_s, client.requests, client.e2e_s.mean, client.ttft_ms.mean) == (1, 0, None, 500)


def test_end_to_end_latency_is_withheld_while_only_short_requests_have_finished():
    requests = [
        Request(0, 11, 1, False, list(range(1, 12)), [1] * 11, 11, 11),
        Request(0, 99, 1, stamps=[1], counts=[1]),
    ]
    client = client_track.reduce(requests, 0, 50)
    assert (client.requests, client.tpot_ms.mean, client.e2e_s.mean, client.output_tokens_mean) == (1, 1000, None, None)


def test_a_standard_warm_up_waits_for_steady_load_and_a_timed_one_never_stretches():
    assert client_track.steady_since([Request(0, 1, 1, stamps=[5]), Request(0, 1, 1)], 2) is None
    assert client_track.steady_since([Request(0, 1, 1, stamps=[5]), Request(0, 1, 1, stamps=[45])], 2) == 45
    assert [STANDARD.opens_at(0, *state) for state in ((True, 5), (False, 40), (True, 45))] == [30, None, 45]
    assert Window("timed", 3, 9, 0).opens_at(0, False, 40) == 3


def test_server_metrics_are_summed_over_replicas_and_absent_ones_stay_missing():
    def page(tokens, waiting):
        return (
            f'vllm:generation_tokens_total{{engine="0"}} {tokens}\nvllm:num_requests_waiting '
            f"{waiting}\nvllm:num_requests_waiting_by_reason 9\n"
        )

    track = server_track.reduce([Scrape(0, (page(5, 1), page(0, 1))), Scrape(10, (page(305, 3), page(100, 1)))], 0)
    assert (track.output_tokens_per_s, track.replica_share_percent, track.waiting_mean) == (40, [75, 25], 3)
    assert track.preemptions is None and track.ttft_ms_mean is None


def test_other_work_is_what_the_server_does_not_account_for():
    topology = machine(cores=2)
    placement = place(topology, Wishes())  # CPU 2 is reserved, 3 works, and 6 and 7 are their siblings
    counters = (
        "time",
        "server_cpu_s",
        "harness_cpu_s",
        "sampler_cpu_s",
        "throttled_s",
        "swapped_mib",
        "energy_j",
        "server_memory_mib",
    )
    first = {
        **dict.fromkeys(counters, 0),
        "busy_s": dict.fromkeys("01234567", 0),
        "steal_s": {},
        "frequency_mhz": None,
        "node_used_mib": {},
    }
    busy = {**first["busy_s"], "0": 9, "2": 1, "3": 10, "7": 5}
    last = {
        **first,
        "time": 10,
        "busy_s": busy,
        "steal_s": {"3": 4},
        "server_cpu_s": 11,
        "harness_cpu_s": 3,
        "energy_j": 2000,
    }
    track = system_track.reduce([first, last], placement, frozenset({2, 3, 6, 7}), 0)
    assert (track.other_work_cores, track.steal_percent, track.package_watts) == pytest.approx((0.5, 20, 200))
    assert track.role_cpu_percent == {"workers": 100, "reserved": 10, "siblings": 25, "loadgen": 22.5}
    assert track.frequency_mhz is None


def test_memory_counts_anonymous_pages_and_weights_but_not_libraries():
    maps = (
        "1 bind:1 anon=512 N1=512 kernelpagesize_kB=4\n"
        "2 default file=/usr/lib/libtorch.so mapped=9999 N0=9999 kernelpagesize_kB=4\n"
        "3 default file=/my\\040models/w.safetensors mapped=256 N0=256 kernelpagesize_kB=4\n"
    )
    assert memory_by_node(maps, ["/my models"]) == {1: 2, 0: 1}
