import pytest
from ansible_collections.cpubench.llm.plugins.module_utils import quieting
from support.machines import write_tree

NOISY = {
    "sys/devices/system/cpu/cpufreq/policy0/scaling_governor": "powersave",
    "sys/devices/system/cpu/cpufreq/policy1/scaling_governor": "performance",
    "proc/sys/kernel/numa_balancing": "1",
    "sys/kernel/mm/transparent_hugepage/enabled": "madvise",
    "proc/irq/9/smp_affinity_list": "0-15",
}


@pytest.fixture
def contents(tmp_path):
    write_tree(tmp_path, NOISY)
    return lambda: {
        str(path.relative_to(tmp_path)): path.read_text().strip() for path in tmp_path.rglob("*") if path.is_file()
    }


def test_check_mode_changes_nothing(tmp_path, contents):
    assert len(quieting.quiet(tmp_path, "0-7", True, check_mode=True)["diff"]["after"]) == 5
    assert contents() == NOISY


def test_restore_puts_back_the_first_values_and_only_those(tmp_path, contents):
    assert quieting.quiet(tmp_path, "0-7", True, False)["changed"]
    assert [contents()[name] for name in NOISY] == ["performance", "performance", "0", "always", "0-7"]
    assert not quieting.quiet(tmp_path, "0-7", True, False)["changed"]
    assert quieting.quiet(tmp_path, "8-15", True, False)["changed"]
    untouched = {"sys/devices/system/cpu/cpufreq/policy1/scaling_governor": "ondemand"}
    write_tree(tmp_path, untouched)
    assert quieting.restore(tmp_path, False)["changed"]
    assert contents() == NOISY | untouched
    assert not quieting.restore(tmp_path, False)["changed"]
