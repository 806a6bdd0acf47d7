# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: serve
short_description: Start the planned servers, verify them, and leave them running
description:
  - Runs once, on the controller. A server whose placement does not read back as planned is stopped.
  - M(cpubench.llm.teardown) stops the others.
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
- name: Serve
  cpubench.llm.serve:
    plan: "{{ plan_result.file }}"
  run_once: true
"""

RETURN = r"""
urls:
  description: Each host's OpenAI base URL.
  returned: always
  type: dict
"""
