#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: host_tuning
short_description: Quiet a host for measuring, or put it back
description:
  - Sets the performance governor, turns NUMA balancing off and transparent huge pages on, stops irqbalance, and moves
    interrupts and system services to the housekeeping CPUs. Each setting is read back.
  - Records each old value in C(/var/lib/cpubench/tuning.json) first. O(state=restored) puts back exactly those.
  - Needs root. It never reboots, and a reboot undoes everything except O(delegate_cpuset).
options:
  state:
    description: Whether to quiet the host or to put it back.
    type: str
    choices: [quiet, restored]
    default: quiet
  housekeeping_cpus:
    description: The CPUs for interrupts and system services, as a kernel CPU list. Required with O(state=quiet).
    type: str
  delegate_cpuset:
    description: Have systemd delegate the cpuset controller to users, which rootless Podman needs to pin a container.
    type: bool
    default: false
  sysroot:
    description: The folder that holds C(sys) and C(proc). With another than C(/), systemd is left alone.
    type: path
    default: /
extends_documentation_fragment: [cpubench.llm.check_mode]
author:
  - The cpubench.llm maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Keep everything else on socket 0
  cpubench.llm.host_tuning:
    housekeeping_cpus: 0-31,64-95
  become: true

- name: Put it back
  cpubench.llm.host_tuning:
    state: restored
  become: true
"""

RETURN = r"""
immovable:
  description: Interrupts that the kernel would not move.
  returned: success
  type: list
  elements: str
"""

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import quieting
from ..module_utils.entry import answer


def tune(state: str, sysroot: str, check_mode: bool, **wishes: Any) -> dict[str, Any]:
    if state == "restored":
        return quieting.restore(Path(sysroot), check_mode)
    return quieting.quiet(Path(sysroot), check_mode=check_mode, **wishes)


def main() -> None:
    module = AnsibleModule(
        {
            "state": {"type": "str", "choices": ["quiet", "restored"], "default": "quiet"},
            "housekeeping_cpus": {"type": "str"},
            "delegate_cpuset": {"type": "bool", "default": False},
            "sysroot": {"type": "path", "default": "/"},
        },
        required_if=[("state", "quiet", ["housekeeping_cpus"])],
        supports_check_mode=True,
    )
    answer(module, lambda **given: tune(check_mode=module.check_mode, **given))


if __name__ == "__main__":
    main()
