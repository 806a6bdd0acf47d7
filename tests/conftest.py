import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from support.lab import BUILD, ROOT, Lab
from support.rootfs import sh

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    made.clean_up()


@pytest.fixture
def other_lab(tmp_path_factory):
    made = Lab(tmp_path_factory.mktemp("other"))
    yield made
    made.clean_up()


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The venvs and weights, for tests that copy them or that have no network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANSIBLE_COLLECTIONS_PATH", str(ROOT / "playbooks/collections"))
        run = Lab(tmp_path_factory.mktemp("install")).run("plays/prepare", "-e", "plan_question=baseline", **BUILD)
    assert run.code == 0, run


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    galaxy = Path(sys.executable).with_name("ansible-galaxy")
    sh(galaxy, "collection", "build", "--output-path", folder, ROOT, stdin=subprocess.DEVNULL)
    return next(folder.iterdir())
