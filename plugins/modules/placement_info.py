#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: placement_info
short_description: Plan which cores the servers and the load generator get
description:
  - Gives each rank one thread on each of its physical cores, all on one NUMA node, and says why.
  - Fails, saying why, when the machine cannot give what is asked.
options:
  topology:
    description: The C(cpubench_topology) fact from M(cpubench.llm.topology_facts).
    type: dict
    required: true
  isolation:
    description:
      - How the load generator is kept from the server. With V(node) it is on another machine and gets no CPUs here.
      - V(auto) takes V(socket) where the machine allows it, and V(cores) otherwise.
    type: str
    choices: [auto, node, socket, cores]
    default: auto
  layout:
    description:
      - V(auto) runs one server on each socket, with one rank on each node. Where the model cannot be split that
        way, it runs one replica on each node.
    type: str
    choices: [auto, single, tensor_parallel, replicas]
    default: auto
  server_cores:
    description: Physical cores for all servers together, counting the reserved ones. All that are available if omitted.
    type: int
  attention_heads:
    description: The model's attention heads, which the tensor-parallel size must divide. Not checked if omitted.
    type: int
  kv_heads:
    description: The model's KV heads, which must divide or be divided by the tensor-parallel size.
    type: int
  server_socket:
    description: The socket under test. The last one if omitted.
    type: int
  server_cpus:
    description: The CPUs to lay the servers over, as a kernel CPU list.
    type: str
  loadgen_cpus:
    description: The load generator's CPUs, as a kernel CPU list.
    type: str
  allow_shared_cpus:
    description: Let the two overlap. The isolation is then V(none).
    type: bool
    default: false
  tensor_parallel:
    description: Ranks in each server.
    type: int
  replicas:
    description: Independent servers.
    type: int
  reserved_cores:
    description: Cores of each rank that are left to the server's other processes. One if omitted, where there is room.
    type: int
extends_documentation_fragment: [cpubench.llm.check_mode]
author:
  - The cpubench.llm maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Plan for a model with 32 attention heads
  cpubench.llm.placement_info:
    topology: "{{ ansible_facts.cpubench_topology }}"
    isolation: socket
    attention_heads: 32
  register: placement
"""

RETURN = r"""
isolation:
  description: The isolation that the placement has, V(node), V(socket), V(cores) or V(none).
  returned: success
  type: str
layout:
  description: V(single), V(tensor_parallel) or V(replicas).
  returned: success
  type: str
server_cores:
  description: The physical cores that the servers use.
  returned: success
  type: int
loadgen:
  description: The load generator's C(cpus).
  returned: success
  type: dict
housekeeping_cpus:
  description: Where telemetry, interrupts and system services belong.
  returned: success
  type: str
servers:
  description: Each server's C(reserved_cpus), and its C(ranks), each with C(cpus) and C(node).
  returned: success
  type: list
  elements: dict
  sample: [{reserved_cpus: "8", ranks: [{cpus: 9-15, node: 1}]}]
reasons:
  description: Why, a sentence for each choice.
  returned: success
  type: list
  elements: str
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import cpulist
from ..module_utils.entry import answer
from ..module_utils.isolation import ISOLATIONS, LAYOUTS, Wishes
from ..module_utils.placement import place
from ..module_utils.topology import Topology


def plan(topology: dict[str, Any], server_cpus: str | None, loadgen_cpus: str | None, **rest: Any) -> dict[str, Any]:
    wishes = Wishes(
        server_cpus=cpulist.parse(server_cpus or ""), loadgen_cpus=cpulist.parse(loadgen_cpus or ""), **rest
    )
    return place(Topology.from_facts(topology), wishes).to_facts()


def main() -> None:
    arguments = {
        "topology": {"type": "dict", "required": True},
        "isolation": {"type": "str", "choices": ISOLATIONS, "default": "auto"},
        "layout": {"type": "str", "choices": LAYOUTS, "default": "auto"},
        "server_cores": {"type": "int"},
        "attention_heads": {"type": "int"},
        "kv_heads": {"type": "int"},
        "server_socket": {"type": "int"},
        "server_cpus": {"type": "str"},
        "loadgen_cpus": {"type": "str"},
        "allow_shared_cpus": {"type": "bool", "default": False},
        "tensor_parallel": {"type": "int"},
        "replicas": {"type": "int"},
        "reserved_cores": {"type": "int"},
    }
    answer(AnsibleModule(arguments, supports_check_mode=True), plan)


if __name__ == "__main__":
    main()
