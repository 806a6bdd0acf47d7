import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from ansible_collections.cpubench.llm.plugins.module_utils import cpulist, hardware
from ansible_collections.cpubench.llm.plugins.module_utils.errors import Refusal
from ansible_collections.cpubench.llm.plugins.module_utils.topology import Topology, probe
from hypothesis import given
from hypothesis import strategies as st
from support.lab import SHARED, needs_shared
from support.machines import machine, write_sysroot, write_tree

MACHINES = SHARED / "data/machines"
REAL = json.loads((MACHINES / "expected.json").read_text())["machines"] if MACHINES.is_dir() else {"none": None}


@given(st.frozensets(st.integers(0, 2047)))
def test_cpu_lists_and_masks_round_trip(cpus):
    assert cpulist.parse(cpulist.render(cpus)) == cpus
    assert cpulist.parse_mask(f"{sum(1 << cpu for cpu in cpus):_x}".replace("_", ",")) == cpus


@pytest.mark.parametrize("text", ["3-1", "a", "1-", "0-99999999999"])
def test_a_bad_cpu_list_is_refused(text):
    with pytest.raises(Refusal, match="not a CPU list"):
        cpulist.parse(text)


@needs_shared
@pytest.mark.parametrize("name", REAL)
def test_real_machines(name, tmp_path):
    with tarfile.open(MACHINES / name) as archive:
        archive.extractall(tmp_path, filter="tar")
    facts, expected = probe(tmp_path).to_facts(), REAL[name]
    for key in ("sockets", "physical_cores", "online_cpus", "l3_cpus"):
        assert facts[key] == expected[key]
    assert sorted(facts["socket_cpus"]) == sorted(expected["socket_cpus"])
    assert [core["cpus"] for core in facts["cores"]] == expected["core_cpus"]
    assert {
        str(node["id"]): {"cpus": node["cpus"], "memory_mib": node["memory_mib"]} for node in facts["nodes"]
    } == expected["nodes"]
    assert facts["allowed_cpus"] == expected.get("allowed_cpus", expected["online_cpus"])
    assert all(len(node["distances"]) in (0, len(facts["nodes"])) for node in facts["nodes"])


@pytest.mark.parametrize(
    "shape", [{}, {"nodes": 2, "interleaved": True}, {"threads": 1, "cpuless_nodes": 2}, {"sockets": 8, "cores": 64}]
)
def test_generated_machines(shape, tmp_path):
    write_sysroot(tmp_path, machine(**shape))
    assert probe(tmp_path) == machine(**shape) == Topology.from_facts(probe(tmp_path).to_facts())


def test_an_old_kernel_with_masks_offline_cpus_and_no_numa(tmp_path):
    cpu = "sys/devices/system/cpu/cpu"
    files = {f"{cpu}{n}/topology/thread_siblings": "00000000,05" if n % 2 == 0 else "0a" for n in range(4)}
    files |= {f"{cpu}{n}/topology/physical_package_id": f"{(8442, 36)[n % 2]}\0" for n in range(4)}
    write_tree(tmp_path, {**files, f"{cpu}3/online": 0})
    facts = probe(tmp_path).to_facts()
    assert [(core["cpus"], core["socket"], core["node"]) for core in facts["cores"]] == [
        ("0,2", 1, None),
        ("1", 0, None),
    ]
    assert facts["nodes"] == []


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/mounts": "none /cg cgroup2 rw 0 0",
            "proc/self/cgroup": "0::/job/step",
            "cg/job/cpuset.cpus.effective": "0-3",
            "cg/job/cpu.max": "250000 100000",
            "cg/job/step/cpu.max": "max 100000",
            "cg/job/step/memory.max": 2**32,
            "cg/job/step/memory.stat": f"anon {2**30}\nfile {2**31}",
        },
        {
            "proc/mounts": (
                "c /cg/cpu cgroup rw,cpu,cpuacct 0 0\nc /cg/set cgroup rw,cpuset 0 0\nc /cg/mem cgroup rw,memory 0 0"
            ),
            "proc/self/cgroup": "3:cpu,cpuacct:/job\n2:cpuset:/job\n1:memory:/job",
            "cg/set/job/cpuset.effective_cpus": "0-3",
            "cg/cpu/job/cpu.cfs_quota_us": 250000,
            "cg/cpu/job/cpu.cfs_period_us": 100000,
            "cg/mem/memory.limit_in_bytes": 9223372036854771712,
            "cg/mem/job/memory.limit_in_bytes": 2**32,
            "cg/mem/job/memory.stat": f"total_rss {2**30}",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_cgroup_limits(files, tmp_path):
    write_sysroot(tmp_path, machine())
    write_tree(tmp_path, files)
    facts = probe(tmp_path).to_facts()
    assert facts["allowed_cpus"] == "0-3"
    assert facts["cgroup"] == {"cpu_limit_cores": 2.5, "memory_limit_mib": 4096, "memory_available_mib": 3072}


def test_this_machine_agrees_with_lscpu():
    table = subprocess.check_output(["lscpu", "--parse=cpu,core,socket"], text=True)
    rows = [line.split(",") for line in table.splitlines() if not line.startswith("#")]
    facts = probe(Path("/")).to_facts()
    assert (facts["physical_cores"], facts["sockets"]) == (len({row[1] for row in rows}), len({row[2] for row in rows}))
    assert cpulist.parse(facts["allowed_cpus"]) >= os.sched_getaffinity(0)


def test_a_folder_that_is_no_sysroot_is_refused(tmp_path):
    with pytest.raises(Refusal, match="lists no CPU"):
        probe(tmp_path)


def test_memory_modules_are_read_without_root_and_the_rest_is_unknown(tmp_path):
    slots = (
        "E:MEMORY_DEVICE_0_SIZE=68719476736\nE:MEMORY_DEVICE_0_TYPE=DDR5\nE:MEMORY_DEVICE_0_CONFIGURED_SPEED_MTS=4800\n"
    )
    edac = {
        f"sys/devices/system/edac/mc/mc{mc}/dimm{n}/dimm_location": f"channel 0 slot {n}"
        for mc in (0, 1)
        for n in (0, 1)
    }
    write_tree(tmp_path, {"run/udev/data/+dmi:id": slots + "E:MEMORY_DEVICE_1_TYPE=Unknown", **edac})
    found = hardware.describe(tmp_path)
    assert [found[f"memory_{name}"] for name in ("type", "speed_mts", "modules", "channels")] == [
        "DDR5",
        "4800",
        "1 of 2 slots",
        "2",
    ]
    assert found["turbo"] == found["firmware"] == "unknown"
