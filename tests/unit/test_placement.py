import json
from dataclasses import replace

import pytest
from ansible_collections.cpubench.llm.plugins.module_utils.cpulist import parse, render
from ansible_collections.cpubench.llm.plugins.module_utils.errors import Refusal
from ansible_collections.cpubench.llm.plugins.module_utils.isolation import LAYOUTS, Wishes
from ansible_collections.cpubench.llm.plugins.module_utils.placement import place
from ansible_collections.cpubench.llm.plugins.module_utils.topology import Core, Node, Topology, cpus_of
from hypothesis import given
from hypothesis import strategies as st
from support.lab import SHARED, needs_shared
from support.machines import machine

PASTED = SHARED / "data/pasted/expected.json"
REAL = json.loads(PASTED.read_text())["pasted"] if PASTED.exists() else {"none": None}


@st.composite
def machines(draw):
    sockets, nodes = draw(st.sampled_from([1, 2, 4])), draw(st.sampled_from([1, 2, 3, 4, 6]))
    sizes = st.integers(2, 512 // (sockets * nodes))
    cores = draw(sizes | st.lists(sizes, min_size=sockets * nodes, max_size=sockets * nodes))
    return machine(
        sockets,
        nodes,
        cores,
        draw(st.integers(1, 2)),
        cpuless_nodes=draw(st.integers(0, 2)),
        interleaved=draw(st.booleans()),
    )


def check_rules(topology, wishes, placement):
    core_of = {cpu: core for core in topology.cores for cpu in core.cpus}
    listed = [
        cpu
        for server in placement.servers
        for part in (server.reserved_cpus, *(r.cpus for r in server.ranks))
        for cpu in part
    ]
    assert len({core_of[cpu] for cpu in listed}) == len(listed), "one thread for each physical core"
    assert placement.server_cpus | placement.loadgen_cpus <= topology.allowed_cpus
    assert not {core_of[cpu] for cpu in listed} & {core_of[cpu] for cpu in placement.loadgen_cpus}
    assert bool(placement.loadgen_cpus) == (placement.isolation != "node")
    assert len(listed) <= (wishes.server_cores or len(listed))
    if placement.isolation == "socket":
        assert not {core_of[cpu].socket for cpu in listed} & {core_of[cpu].socket for cpu in placement.loadgen_cpus}
    if placement.isolation == "cores":
        assert len({core_of[cpu].socket for cpu in placement.server_cpus | placement.loadgen_cpus}) == 1
    for server in placement.servers:
        ranks = len(server.ranks)
        assert ranks in (1, 2, 3, 4, 8) and wishes.attention_heads % ranks == 0
        assert len({len(rank.cpus) for rank in server.ranks}) == 1
        assert all({core_of[cpu].node for cpu in rank.cpus} == {rank.node} for rank in server.ranks)
        assert len(server.reserved_cpus) == ranks or "too small to spare" in " ".join(placement.reasons)
        assert wishes.layout == "tensor_parallel" or len({core_of[cpu].socket for cpu in server.cpus}) == 1
    sockets = {core.socket for core in topology.cores} if placement.isolation == "node" else {core_of[listed[0]].socket}
    busy = {core_of[cpu].node for cpu in placement.server_cpus | placement.loadgen_cpus}
    for node in {core.node for core in topology.cores if core.socket in sockets} - busy:
        assert any(reason.startswith(f"Node {node} ") for reason in placement.reasons)


@given(machines(), st.sampled_from(["auto", "node", "cores"]), st.sampled_from([9, 12, 32, 71]))
def test_auto_always_finds_a_placement_within_the_rules(topology, isolation, heads):
    wishes = Wishes(isolation, attention_heads=heads)
    check_rules(topology, wishes, place(topology, wishes))


@given(
    machines(), st.sampled_from(["socket", "node", "cores"]), st.sampled_from(LAYOUTS), st.none() | st.integers(1, 64)
)
def test_any_wish_is_placed_within_the_rules_or_refused_by_name(topology, isolation, layout, cores):
    wishes = Wishes(isolation, layout, server_cores=cores, attention_heads=24)
    try:
        placement = place(topology, wishes)
    except Refusal as refusal:
        assert "cpubench_" in str(refusal)
    else:
        assert placement.isolation == isolation
        check_rules(topology, wishes, placement)


@needs_shared
@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("isolation", ["socket", "node"])
def test_real_server_shapes(name, isolation):
    nodes = tuple(
        Node(int(number), parse(node["cpus"]), node["memory_mib"]) for number, node in REAL[name]["nodes"].items()
    )
    with_cpus = [sorted(node.cpus) for node in nodes if node.cpus]
    threads = REAL[name]["threads_per_core"] or 2
    cores = tuple(
        Core(frozenset(cpus[index :: len(cpus) // threads]), 2 * node // len(with_cpus), node)
        for node, cpus in enumerate(with_cpus)
        for index in range(len(cpus) // threads)
    )
    topology, wishes = (
        Topology(cores, nodes, cpus_of(cores), frozenset(range(len(nodes)))),
        Wishes(isolation, attention_heads=32),
    )
    placement = place(topology, wishes)
    check_rules(topology, wishes, placement)
    assert len(placement.server_cpus) == len(cores) // (2 if isolation == "socket" else 1)


def layout(topology, **wishes):
    return [
        [(render(rank.cpus), rank.node) for rank in server.ranks]
        for server in place(topology, Wishes(**wishes)).servers
    ]


def test_known_layouts():
    assert layout(machine(1, 1, 2, 1)) == [[("1", 0)]]
    assert layout(machine()) == [[("9-15", 1)]]
    assert layout(machine(), server_socket=0) == [[("1-7", 0)]]
    assert layout(machine(), isolation="node") == [[("1-7", 0)], [("9-15", 1)]]
    assert layout(machine(), isolation="node", layout="tensor_parallel") == [[("1-7", 0), ("9-15", 1)]]
    assert layout(machine(nodes=3, cores=2), attention_heads=24) == [[("7", 3), ("9", 4), ("11", 5)]]
    assert layout(machine(nodes=3, cores=2), attention_heads=32) == [[("7", 3)], [("9", 4)], [("11", 5)]]
    assert layout(machine(nodes=3, cores=2), attention_heads=24, kv_heads=8) == [[("7", 3)], [("9", 4)], [("11", 5)]]
    assert layout(machine(nodes=2, cores=[4, 4, 5, 3])) == [[("9-10", 2), ("14-15", 3)]]
    assert layout(machine(nodes=2), server_cores=4) == [[("25-27", 3)]]
    assert layout(machine(), tensor_parallel=4, reserved_cores=0) == [
        [("8-9", 1), ("10-11", 1), ("12-13", 1), ("14-15", 1)]
    ]


def test_servers_are_alike_and_stay_on_a_socket_unless_asked():
    def nodes(topology, **wishes):
        return [[node for cpus, node in server] for server in layout(topology, isolation="node", **wishes)]

    assert nodes(machine(nodes=3), tensor_parallel=2) == [[1, 2], [4, 5]]
    assert nodes(machine(cores=96), tensor_parallel=4, server_cores=64) == [[1, 1, 1, 1]]
    assert nodes(machine(nodes=2), server_cores=24) == [[1], [2], [3]]


def test_virtual_cpus_shown_as_sockets_are_one_socket():
    flat = machine(1, 1, 8, 1)
    topology = replace(flat, cores=tuple(replace(core, socket=min(core.cpus)) for core in flat.cores))
    assert layout(topology) == [[("2-7", 0)]]
    assert place(topology, Wishes()).isolation == "cores"


@pytest.mark.parametrize(
    ("topology", "wishes", "message"),
    [
        (machine(sockets=1), {"isolation": "socket"}, "has no socket with its own memory"),
        (machine(1, 1, 1), {}, "overlap"),
        (machine(), {"server_cpus": parse("0-3"), "loadgen_cpus": parse("16")}, "overlap"),
        (machine(), {"server_cpus": parse("30-40")}, "32-40, which are offline or unknown"),
        (replace(machine(), allowed_cpus=parse("0-5")), {"server_cpus": parse("4-7")}, "cpuset allows only 0-5"),
        (machine(), {"server_cpus": parse("4-11"), "layout": "single"}, "must not run across nodes"),
        (machine(), {"tensor_parallel": 6}, "size of 6 is not supported"),
        (machine(), {"tensor_parallel": 2, "attention_heads": 9}, "does not divide"),
        (machine(), {"server_cores": 9}, "1 to 8 physical cores"),
        (machine(), {"server_socket": 2}, "only socket 0-1"),
        (machine(gib=0), {}, "no NUMA node with memory"),
    ],
)
def test_refusals(topology, wishes, message):
    with pytest.raises(Refusal, match=message):
        place(topology, Wishes(**wishes))
