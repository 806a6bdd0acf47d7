#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: topology_facts
short_description: Gather the sockets, cores, caches and NUMA nodes of a host
description:
  - Reads sysfs and procfs directly, so it needs neither C(lscpu) nor C(numactl), nor root.
  - CPU lists are text in the kernel's format, and hold online CPUs only.
options:
  sysroot:
    description: The folder that holds C(sys) and C(proc). Name another to read a copy of a machine.
    type: path
    default: /
extends_documentation_fragment: [cpubench.llm.check_mode]
author:
  - The cpubench.llm maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Gather the topology
  cpubench.llm.topology_facts:

- name: Say whether the host has AMX
  ansible.builtin.debug:
    msg: "{{ 'amx_bf16' in ansible_facts.cpubench_topology.isa }}"
"""

RETURN = r"""
ansible_facts:
  description: The facts.
  returned: success
  type: complex
  contains:
    cpubench_topology:
      description: The machine.
      type: dict
      contains:
        sockets: {description: How many sockets have online CPUs., type: int}
        physical_cores: {description: How many physical cores have online CPUs., type: int}
        online_cpus: {description: Every online CPU., type: str, sample: 0-31}
        allowed_cpus: {description: The CPUs that this user's cpuset allows., type: str}
        allowed_nodes: {description: The memory nodes that this user's cpuset allows., type: str}
        isa:
          description: The instruction sets that matter to inference, by the kernel's flag names.
          type: list
          elements: str
          sample: [amx_bf16, avx512_bf16, avx512_vnni, avx2]
        available_mib: {description: Memory available on the whole host., type: int}
        cgroup:
          description: C(cpu_limit_cores), C(memory_limit_mib) and C(memory_available_mib), each null without a limit.
          type: dict
        socket_cpus: {description: The CPUs of each socket., type: list, elements: str}
        l3_cpus: {description: The CPUs that share each L3 cache., type: list, elements: str}
        nodes:
          description:
            - Each NUMA node's C(id), C(cpus), C(memory_mib), C(available_mib) (free or reclaimable) and C(distances)
              (to each node of this list, in order). Empty on a kernel without NUMA.
          type: list
          elements: dict
        cores:
          description:
            - Each physical core's sibling C(cpus), C(socket) (numbered from 0), C(node) and C(l3) (an index into
              C(l3_cpus)). The last two are null where the core has none.
          type: list
          elements: dict
"""

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.entry import answer
from ..module_utils.topology import probe


def gather(sysroot: str) -> dict[str, Any]:
    return {"ansible_facts": {"cpubench_topology": probe(Path(sysroot)).to_facts()}}


def main() -> None:
    answer(AnsibleModule({"sysroot": {"type": "path", "default": "/"}}, supports_check_mode=True), gather)


if __name__ == "__main__":
    main()
