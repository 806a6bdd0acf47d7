"""Two hosts over SSH, each in a network namespace of its own, with real vLLM."""

import os
import sys

import psutil
import pytest
from support.lab import needs, needs_root, stand_in_variables, wait_for
from support.rootfs import HOME, sh

pytestmark = [needs_root, needs("ip", "sshd", "curl")]
ADDRESSES = {"dut": "198.18.0.1", "loadgen": "198.18.0.2"}  # from the range that is set aside for benchmarks


@pytest.fixture
def namespaces(lab):
    names = {group: f"cpubench-{group}-{lab.port}" for group in ADDRESSES}
    key, config = lab.folder / "key", lab.folder / "sshd_config"
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    config.write_text(
        f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nUsePAM yes\nSubsystem sftp internal-sftp\n"
    )
    os.makedirs("/run/sshd", exist_ok=True)
    try:
        for name in names.values():
            sh("ip", "netns", "add", name)
        sh(
            "ip",
            "link",
            "add",
            "eth0",
            "netns",
            names["dut"],
            "type",
            "veth",
            "peer",
            "eth0",
            "netns",
            names["loadgen"],
        )
        for group, name in names.items():
            for command in (f"address add {ADDRESSES[group]}/30 dev eth0", "link set eth0 up", "link set lo up"):
                sh("ip", "-n", name, *command.split())
            host = {
                "ansible_host": ADDRESSES[group],
                "ansible_ssh_private_key_file": str(key),
                "ansible_python_interpreter": sys.executable,
                "ansible_control_path_dir": f"/tmp/{name}",
                "ansible_ssh_common_args": "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "
                f"-o ProxyCommand='sh -c \"test ! -e {lab.folder}/down && exec ip netns exec {name} "
                f"/usr/sbin/sshd -i -f {config}\"'",
            }
            lab.groups[group] = {"hosts": {f"{group}1": host}}
        yield names
        (lab.folder / "down").unlink(missing_ok=True)
        lab.clean_up()  # while its hosts exist
    finally:
        for name in names.values():
            sh("ip", "netns", "delete", name)
            sh("rm", "-rf", f"/tmp/{name}")


def status(namespace, url, *options):
    return sh(
        "ip",
        "netns",
        "exec",
        namespace,
        "curl",
        "--silent",
        "--noproxy",
        "*",
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
        *options,
        url,
    )


def test_the_server_listens_on_one_address_behind_a_key(lab, installed, namespaces):
    playbook = lab.start("baseline", cpubench_server_cores=1, cpubench_window={"warmup": 4, "measure": 6})
    wait_for(lambda: "1/1" in lab.output or playbook.poll() is not None, 300)
    url = f"http://{ADDRESSES['dut']}:{lab.port}"
    body = ("-H", "Content-Type: application/json", "-d", '{"prompt": "Hello", "max_tokens": 1}')
    answers = {
        route: status(namespaces["loadgen"], url + route, *body)
        for route in ("/v1/completions", "/invocations", "/tokenize")
    }
    sockets = [line.split()[3] for line in sh("ip", "netns", "exec", namespaces["dut"], "ss", "-Hltn").splitlines()]
    run = lab.finish(playbook)
    assert run.code == 0, run
    assert set(answers.values()) == {"401"}
    assert [each for each in sockets if not each.startswith(("127.0.0.1:", "[::1]:"))] == [
        f"{ADDRESSES['dut']}:{lab.port}"
    ]
    [point] = run.points
    assert 0 < point["link"]["round_trip_ms"] < 50 and abs(point["link"]["clock_offset_s"]) < 0.05
    assert run.rows[0]["isolation"] == "cores"  # two names, one machine


def test_a_dropped_connection_does_not_cost_the_point(lab, installed, namespaces):
    playbook = lab.start("baseline", cpubench_window={"warmup": 1, "measure": 6}, **stand_in_variables())
    session = f"sessions/{lab.current['cpubench_run_id']}/*"
    wait_for(lambda: list(HOME.glob(f"{session}/progress.json")))  # the load has begun
    (lab.folder / "down").touch()
    masters = [
        each
        for each in psutil.process_iter(["cmdline"])
        if any(f"ssh: /tmp/{name}/" in " ".join(each.info["cmdline"]) for name in namespaces.values())
    ]
    for master in masters:
        master.kill()
    wait_for(lambda: list(HOME.glob(f"{session}/outcome-0.json")))
    (lab.folder / "down").unlink()
    run = lab.finish(playbook)
    assert len(masters) == 2
    assert run.code == 0, run
