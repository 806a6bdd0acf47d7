"""Where a module's answer or refusal becomes Ansible's result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .errors import Refusal


def answer(module: Any, work: Callable[..., dict[str, Any]]) -> None:
    """Call `work` with the module's parameters and exit with what it returns."""
    try:
        result = work(**module.params)
    except Refusal as refusal:
        module.fail_json(msg=str(refusal), problems=list(refusal.problems))
    else:
        module.exit_json(**{"changed": False, **result})
