import subprocess
import tempfile
from pathlib import Path

import pytest
from support import rootfs
from support.lab import BUILD, wait_for
from support.rootfs import sh

IMAGE = "localhost/cpubench-test-vllm"
QUICK = {"cpubench_server_args": "--enforce-eager", "cpubench_window": {"warmup": 2, "measure": 6}}


@pytest.fixture(autouse=True)
def real_vllm(lab):
    lab.variables |= BUILD | QUICK


@pytest.fixture(scope="session")
def podman(tmp_path_factory):
    """Settings under which Podman works inside a virtual machine with version 1 cgroups."""
    config = tmp_path_factory.mktemp("podman") / "containers.conf"
    config.write_text(
        '[engine]\nruntime = "runc"\n[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_CONF", str(config))
        yield


@pytest.fixture(scope="session")
def image(podman, installed):
    """One image that stands for three: vLLM with its official entry point, GuideLLM at its official path,
    and HAProxy.
    """
    if subprocess.run(["podman", "image", "exists", IMAGE], check=False).returncode:
        vllm, guidellm = rootfs.venv("vllm"), rootfs.venv("guidellm")
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            rootfs.bootstrap(root, ["libnuma1", "haproxy"])
            rootfs.add_venvs(root, vllm, guidellm)
            (root / "opt/app-root").symlink_to(guidellm)
            # `vllm serve` looks for the metadata of a package named vllm, which the community build lacks.
            metadata = (
                next(rootfs.inside(root, vllm).glob("lib/*/site-packages")) / "vllm-0.32.0+cpu.dist-info/METADATA"
            )
            metadata.parent.mkdir()
            metadata.write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.32.0+cpu\n")
            changes = ['--change=ENTRYPOINT ["vllm", "serve"]', f"--change=ENV PATH={vllm}/bin:/usr/sbin:/usr/bin"]
            with subprocess.Popen(["tar", "-C", root, "-c", "."], stdout=subprocess.PIPE) as tar:
                sh("podman", "import", "--quiet", *changes, "-", IMAGE, stdin=tar.stdout)
    return dict.fromkeys(("cpubench_image", "cpubench_guidellm_image", "cpubench_balancer_image"), IMAGE)


@pytest.fixture
def docker(podman, tmp_path, monkeypatch):
    """Docker's real client, with Podman as its engine."""
    socket = tmp_path / "engine.sock"
    with subprocess.Popen(["podman", "system", "service", "--time=0", f"unix://{socket}"]) as service:
        wait_for(socket.exists)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{socket}")
        yield
        service.terminate()
