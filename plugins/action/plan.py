"""Plans the run for every host. The module of the same name documents it."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from ansible import constants

from ..module_utils.errors import Refusal
from ..plugin_utils import handover
from ..plugin_utils.action import Action, plain, say
from ..plugin_utils.planning import bundle, installs, preflight
from ..plugin_utils.planning.fleet import Probed, plan_fleet
from ..plugin_utils.planning.settings import QUESTIONS
from ..plugin_utils.planning.sources import Sources
from ..plugin_utils.wording import counted


class ActionModule(Action):
    ARGUMENTS = {"question": {"type": "str", "choices": ["preflight", *QUESTIONS], "required": True}}

    def act(self, question: str) -> dict[str, Any]:
        self.require_libraries()
        groups, in_play = self.variables["groups"], set(self.variables["ansible_play_hosts_all"])
        duts = [str(name) for name in groups.get("dut", []) if name in in_play]
        probed = {str(name): self._probed(name) for name in self.variables["ansible_play_hosts"]}
        scratch = Path(tempfile.mkdtemp(dir=constants.DEFAULT_LOCAL_TMP))
        loadgens, first = plain(groups.get("loadgen", [])), next(map(str, groups.get("dut", [])), None)
        plan = plan_fleet(question, duts, loadgens, probed, bundle.build(scratch), Sources(), first)
        for each in plan.hosts.values():
            say("\n".join(preflight.in_full(plan, each) if question == "preflight" else preflight.brief(each)))
        if plan.problems:
            say(preflight.problems(plan))
            if question == "preflight" or not plan.hosts:
                found = list(dict.fromkeys(problem for problems in plan.problems.values() for problem in problems))
                raise Refusal(f"{counted(len(found), 'problem')}: {' '.join(found)}")
        if question == "preflight":
            return {}
        file = scratch / "plan.pickle"
        handover.save(plan, file, self.secrets())
        inputs = installs.for_role(plan.hosts.values(), plan.bundle.name, plan.archive_host)
        return {"file": str(file), "bundle": str(plan.bundle), "installs": inputs}

    def _probed(self, name: str) -> Probed:
        variables = self.variables["hostvars"][name]
        settings = plain(variables["plan_settings"])
        topology = plain(variables["plan_topology"])["ansible_facts"]["cpubench_topology"]
        return Probed(settings["given"], settings["problems"], topology, plain(variables["plan_host"])["host"])
