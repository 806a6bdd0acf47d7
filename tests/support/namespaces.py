"""Two hosts over SSH, each in a network namespace of its own."""

import os
import sys
from contextlib import contextmanager

from .rootfs import sh

ADDRESSES = {"dut": "198.18.0.1", "loadgen": "198.18.0.2"}  # from the range that is set aside for benchmarks


@contextmanager
def two_hosts(lab):
    """While the lab's folder holds a file named `down`, no new connection succeeds."""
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
        sh("ip", *f"link add eth0 netns {names['dut']} type veth peer eth0 netns {names['loadgen']}".split())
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
