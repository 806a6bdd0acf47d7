# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: measure
short_description: Measure every point of a plan, on all hosts side by side
description:
  - Runs once, on the controller. For each host it starts the servers, reads back their placement, drives the load, and
    writes each point as it finishes. A host that fails does not stop the others.
options:
  plan:
    description: The C(file) that M(cpubench.llm.plan) returned.
    type: path
    required: true
extends_documentation_fragment: [cpubench.llm.check_mode.none]
author:
  - The cpubench.llm maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Measure
  cpubench.llm.measure:
    plan: "{{ plan_result.file }}"
  run_once: true
"""

RETURN = r"""
folder:
  description: The run's results folder.
  returned: success
  type: str
archive:
  description: The C(host) and C(folder) of the run's copy. Empty without C(cpubench_archive_dir).
  returned: success
  type: dict
"""
