# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: report
short_description: Build the summary, report and JUnit file of a results folder
description:
  - Writes C(summary.csv), C(report.html), C(junit.xml) and C(reproduce.yml) from the stored points.
  - Runs on the controller.
options:
  folder:
    description: The run's folder. If omitted, C(cpubench_run_id) in C(cpubench_results_dir), or the newest run.
    type: path
extends_documentation_fragment: [cpubench.llm.check_mode.none]
author:
  - The cpubench.llm maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Rebuild a report
  cpubench.llm.report:
    folder: results/20270102-090000
"""

RETURN = r"""
report:
  description: The path of C(report.html).
  returned: success
  type: str
files:
  description: The paths of all the files that it wrote.
  returned: success
  type: list
  elements: str
headline:
  description: The verdict and the main figures. C(docs/awx.md) lists them.
  returned: success
  type: dict
"""
