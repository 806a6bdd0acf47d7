"""Runs ansible-test sanity on a built package. The arguments are the package and a folder for ansible-test's venvs."""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from ansible_test._internal.host_configs import NativePythonConfig
from ansible_test._internal.python_requirements import get_venv_packages

# ansible-test downloads a script to put pip in its venvs, unless its cache has one. This needs only an index.
GET_PIP = """import ensurepip, pathlib, subprocess, sys
wheel = next(pathlib.Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))
wanted = [word for word in sys.argv if word.startswith("pip==")]
subprocess.check_call([sys.executable, f"{wheel}/pip", "install", *wanted])
"""


def main(package, home):
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    pip = get_venv_packages(NativePythonConfig(version=version))["pip"]
    script = Path(home, f".ansible/test/cache/get_pip_{pip.replace('.', '_')}.py")
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(GET_PIP)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(package) as archive:
        folder = Path(scratch, "ansible_collections/cpubench/llm")
        archive.extractall(folder, filter="data")
        return subprocess.call(
            ["ansible-test", "sanity", "--python", version], cwd=folder, env={**os.environ, "HOME": home}
        )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
