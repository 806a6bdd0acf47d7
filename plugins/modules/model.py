#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: model
short_description: Download one revision of a model from the Hugging Face hub
description:
  - Keeps the files in a plain folder that a container can mount, and does not use the network once they are there.
options:
  repo:
    description: The model's hub id.
    type: str
    required: true
  revision:
    description: The commit to fetch.
    type: str
    required: true
  files:
    description: The names of the files to fetch.
    type: list
    elements: str
    required: true
  dest:
    description: The folder to keep them in.
    type: path
    required: true
  python:
    description: A Python on the host that has C(huggingface_hub).
    type: path
    required: true
  token:
    description: A hub token, for a gated or private model.
    type: str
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
- name: Fetch a model
  cpubench.llm.model:
    repo: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    files: [config.json, model.safetensors, tokenizer.json, tokenizer_config.json]
    dest: /srv/models/smollm2
    python: /opt/tools/bin/python
"""

RETURN = r"""
#
"""

import json
import os

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.entry import answer
from ..module_utils.model_files import download


def main() -> None:
    module = AnsibleModule(
        {
            "repo": {"type": "str", "required": True},
            "revision": {"type": "str", "required": True},
            "files": {"type": "list", "elements": "str", "required": True},
            "dest": {"type": "path", "required": True},
            "python": {"type": "path", "required": True},
            "token": {"type": "str", "no_log": True},
            "environment": {"type": "str", "no_log": True},
        },
        supports_check_mode=True,
    )
    os.environ.update(json.loads(module.params.pop("environment") or "{}"))
    answer(module, lambda **given: {"changed": download(check_mode=module.check_mode, **given)})


if __name__ == "__main__":
    main()
