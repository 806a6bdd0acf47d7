#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: software
short_description: Pull a container image or build a venv
description:
  - Does nothing if the image or venv is already there, and reports the versions either way.
  - A requirement C(torch==X) is installed as its CPU build, from pip's own configuration if that has it and otherwise
    from PyTorch's CPU index. No other package can then replace it.
options:
  image:
    description: The image to pull.
    type: str
  runtime:
    description: The container runtime that pulls it.
    type: str
    choices: [podman, docker]
  venv:
    description: The folder of the venv.
    type: path
  python:
    description: The Python to build it with.
    type: str
    default: python3
  packages:
    description: Requirements for pip. With none, O(venv) is an existing install, and is only read.
    type: list
    elements: str
    default: []
  remove:
    description: Packages to uninstall afterwards.
    type: list
    elements: str
    default: []
  environment:
    description: Proxy and mirror variables, as a JSON object. Unlike the keyword, this stays off command lines.
    type: str
attributes:
  check_mode:
    description: Can run in check mode and report what would change.
    support: full
author:
  - The cpubench.llm maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Install GuideLLM with no CUDA libraries
  cpubench.llm.software:
    venv: /opt/guidellm
    packages: [torch==2.13.0, guidellm==0.8.1]
"""

RETURN = r"""
versions:
  description: The C(image) digest, or the versions of the packages that bear on a result.
  returned: success
  type: dict
  sample: {guidellm: 0.8.1, torch: 2.13.0+cpu}
"""

import json
import os
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.entry import answer
from ..module_utils.software import ensure_image, ensure_venv


def ensure(image: str | None, runtime: str, venv: str, check_mode: bool, **build: Any) -> dict[str, Any]:
    return (
        ensure_image(runtime, image, check_mode) if image else ensure_venv(Path(venv), check_mode=check_mode, **build)
    )


def main() -> None:
    module = AnsibleModule(
        {
            "image": {"type": "str"},
            "runtime": {"type": "str", "choices": ["podman", "docker"]},
            "venv": {"type": "path"},
            "python": {"type": "str", "default": "python3"},
            "packages": {"type": "list", "elements": "str", "default": []},
            "remove": {"type": "list", "elements": "str", "default": []},
            "environment": {"type": "str", "no_log": True},
        },
        required_one_of=[("image", "venv")],
        mutually_exclusive=[("image", "venv")],
        required_together=[("image", "runtime")],
        supports_check_mode=True,
    )
    os.environ.update(json.loads(module.params.pop("environment") or "{}"))
    answer(module, lambda **given: ensure(check_mode=module.check_mode, **given))


if __name__ == "__main__":
    main()
