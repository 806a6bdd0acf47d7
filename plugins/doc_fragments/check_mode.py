# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options: {}
attributes:
  check_mode:
    description: Can run in check mode and report what would change.
    support: full
"""

    NONE = r"""
options: {}
attributes:
  check_mode:
    description: Can run in check mode and report what would change.
    support: none
"""
