"""What the action plugins share: reading variables, talking to the user, and turning a refusal into a failed task."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils.errors import Refusal
from . import handover
from .measuring.link import HostLost, Link
from .planning import installs
from .planning.plan import Host, Plan
from .planning.settings import PREFIX, Settings

_LIBRARIES = ("huggingface_hub", "plotly", "prometheus_client", "pydantic", "scipy")
_OUR_FACTS = ("cpubench_topology", "cpubench_result")  # AWX hands the second to the later jobs of a workflow


def plain(value: Any) -> Any:
    """Without Ansible's tagged and lazy types."""
    return json.loads(json.dumps(value, default=str))


def say(text: str) -> None:
    """Straight to the terminal, while the task runs, and whatever the stdout callback."""
    Display().display(text)


class Action(ActionBase):
    ARGUMENTS: ClassVar[dict[str, Any]] = {}
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self.variables: Mapping[str, Any] = task_vars or {}
        arguments = self.validate_argument_spec(self.ARGUMENTS)[1]
        try:
            return {"changed": False, **self.act(**plain(arguments))}
        except (Refusal, HostLost, OSError) as error:
            return {"failed": True, "msg": str(error)}

    @abstractmethod
    def act(self, *args: Any, **arguments: Any) -> dict[str, Any]: ...

    def given(self) -> dict[str, Any]:
        """This host's `cpubench_*` variables, without the prefix."""
        names = [name for name in self.variables if name.startswith(PREFIX) and name not in _OUR_FACTS]
        return {name.removeprefix(PREFIX): plain(self._templar.template(self.variables[name])) for name in names}

    def settings(self) -> Settings:
        settings, problems = Settings.parse(self.given())
        if problems:
            raise Refusal(*problems)
        return settings

    def secrets(self) -> handover.Secrets:
        """Of every host whose settings the plan role has read."""
        read = {
            str(name): self.variables["hostvars"][name].get("plan_settings")
            for name in self.variables["ansible_play_hosts_all"]
        }
        return handover.secrets_of(
            {name: plain(each)["given"] for name, each in read.items() if each and "given" in each}
        )

    def require_libraries(self) -> None:
        if missing := [name for name in _LIBRARIES if not find_spec(name)]:
            requirements = Path(__file__).resolve().parents[2] / "requirements.txt"
            raise Refusal(
                f"Ansible's Python lacks {', '.join(missing)}. Install them with: pip install -r {requirements}"
            )


class PlannedAction(Action):
    """An action that carries out the plan on the hosts."""

    ARGUMENTS = {"plan": {"type": "path", "required": True}}
    _supports_check_mode = False

    def load(self, path: str) -> tuple[Plan, Callable[[Host], Link]]:
        plan = handover.load(Path(path), self.secrets())

        def connect(host: Host) -> Link:
            return Link(
                self, self.variables, host.name, host.info["python"], installs.bundle_path(host, plan.bundle.name)
            )

        return plan, connect
