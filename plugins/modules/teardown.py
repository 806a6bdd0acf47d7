#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: teardown
short_description: Stop and remove what this collection left on a host
description:
  - Ends only the processes and containers that its own sessions recorded, and removes those sessions.
options:
  home:
    description: The folder that holds this collection's installs, models and sessions on the host.
    type: path
    default: ~/.cache/cpubench
  run_id:
    description: Only this run's sessions. Every run's if omitted.
    type: str
  if_abandoned:
    description: Wait up to 70 seconds to see whether a controller still tends O(run_id), and fail if one does.
    type: bool
    default: false
  purge:
    description: Also remove the venvs, models and compile caches. Container images stay.
    type: bool
    default: false
extends_documentation_fragment: [cpubench.llm.check_mode]
author:
  - The cpubench.llm maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Stop a server that serve.yml left running
  cpubench.llm.teardown:
"""

RETURN = r"""
removed:
  description: The sessions and folders that were removed.
  returned: success
  type: list
  elements: str
"""

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import sessions, software
from ..module_utils.entry import answer


def tear_down(home: str, run_id: str | None, if_abandoned: bool, purge: bool, check_mode: bool) -> dict[str, Any]:
    if run_id and if_abandoned:
        sessions.refuse_if_tended(Path(home), run_id)
    removed = sessions.clear(Path(home), run_id, check_mode) + (software.purge(Path(home), check_mode) if purge else [])
    return {"changed": bool(removed), "removed": removed}


def main() -> None:
    arguments = {
        "home": {"type": "path", "default": "~/.cache/cpubench"},
        "run_id": {"type": "str"},
        "if_abandoned": {"type": "bool", "default": False},
        "purge": {"type": "bool", "default": False},
    }
    module = AnsibleModule(arguments, supports_check_mode=True)
    answer(module, lambda **given: tear_down(check_mode=module.check_mode, **given))


if __name__ == "__main__":
    main()
