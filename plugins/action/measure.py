"""Measures every point of the plan. The module of the same name documents it."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.action import PlannedAction, plain, say
from ..plugin_utils.measuring.run import measure


class ActionModule(PlannedAction):
    def act(self, plan: str) -> dict[str, Any]:
        loaded, connect = self.load(plan)
        installed = {str(name): self._versions(name) for name in self.variables["ansible_play_hosts"]}
        measure(loaded, installed, connect, say)
        return {"changed": True, "folder": str(loaded.folder)}

    def _versions(self, name: str) -> dict[str, dict[str, str]]:
        variables = self.variables["hostvars"][name]
        registered = (plain(variables.get(role, {})) for role in ("server_installed", "guidellm_installed"))
        results = (result for task in registered for result in task.get("results", []))
        return {each["item"].get("image") or each["item"]["venv"]: each["versions"] for each in results}
