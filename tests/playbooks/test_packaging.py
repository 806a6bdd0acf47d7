"""The collection as users install it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.lab import ROOT, stand_in_variables
from support.rootfs import sh

BIN = Path(sys.executable).parent


def install(programs, source, lab, monkeypatch):
    monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(lab.folder / "installed"))
    sh(programs / "ansible-galaxy", "collection", "install", source, stdin=subprocess.DEVNULL)
    lab.programs = programs


def test_it_runs_from_a_git_url_and_documents_everything(lab, monkeypatch):
    install(BIN, f"git+file://{ROOT}", lab, monkeypatch)
    assert (run := lab.run("cpubench.llm.baseline", **stand_in_variables())).code == 0, run
    installed = lab.folder / "installed/ansible_collections/cpubench/llm"
    for kind, folder in (("module", "plugins/modules"), ("role", "roles")):
        names = [f"cpubench.llm.{path.stem}" for path in (installed / folder).glob("[a-z]*")]
        assert json.loads(
            sh(BIN / "ansible-doc", "--json", "-t", kind, *names, stdin=subprocess.DEVNULL)
        ).keys() == set(names)


@pytest.mark.long
@pytest.mark.parametrize(("core", "python"), [("ansible-core==2.16.*", "3.1[0-2]"), ("ansible-core", "3.1[3-9]")])
def test_the_built_package_runs_on_the_oldest_and_the_newest_ansible(lab, package, monkeypatch, core, python):
    folders = [*os.get_exec_path(), *map(str, Path.home().glob(".pyenv/versions/*/bin"))]
    found = [path for folder in folders if "shims" not in folder for path in Path(folder).glob(f"python{python}")]
    if not found:
        pytest.skip(f"no Python {python} is installed")
    sh(found[0], "-m", "venv", lab.folder / "venv")
    sh(lab.folder / "venv/bin/pip", "install", "--quiet", core, "-r", ROOT / "requirements.txt")
    install(lab.folder / "venv/bin", package, lab, monkeypatch)
    run = lab.run("cpubench.llm.baseline", cpubench_archive_dir=str(lab.folder / "archive"), **stand_in_variables())
    assert run.code == 0 and list(lab.folder.glob("archive/*/report.html")), run
