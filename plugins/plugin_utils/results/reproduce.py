"""The variables that run a run again, pinned to the images and model revisions that it used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from ..engines import ENGINES
from ..planning.settings import PREFIX, VARIABLES
from .records import HostRecord, RunRecord

_IMAGES = {"image": "server image", "guidellm_image": "guidellm image", "balancer_image": "balancer image"}


class _Template(str):
    """The only text that Ansible is meant to evaluate."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    is_unsafe = not isinstance(text, _Template) and any(mark in text for mark in ("{{", "{%", "{#"))
    return dumper.represent_scalar("!unsafe" if is_unsafe else "tag:yaml.org,2002:str", str.__str__(text))


_Dumper.add_representer(str, _text)
_Dumper.add_representer(_Template, _text)


def variables(run: RunRecord) -> str:
    command = f"ansible-playbook cpubench.llm.{run.question} -i INVENTORY -e @reproduce.yml"
    return as_yaml([f"Runs {run.run_id} again: {command}"], {name: _pinned(host) for name, host in run.hosts.items()})


def as_yaml(comments: Iterable[str], hosts: Mapping[str, Mapping[str, Any]]) -> str:
    """One file of variables for all these hosts. What differs between them is looked up by name."""
    names = list(next(iter(hosts.values()), {}))
    varied = [name for name in names if len({repr(values.get(name)) for values in hosts.values()}) > 1]
    content: dict[str, Any] = {}
    for name in names:
        value = next(iter(hosts.values()))[name]
        if name in varied:
            content[PREFIX + name] = _Template(f"{{{{ reproduced_hosts[inventory_hostname].{name} | default('') }}}}")
        elif value is not None:
            content[PREFIX + name] = value
    if varied:
        content["reproduced_hosts"] = {
            host: {name: values.get(name) for name in varied} for host, values in hosts.items()
        }
    heading = "".join(f"# {line}\n" for comment in comments for line in comment.splitlines())
    return f"---\n{heading}" + yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=200)


def _pinned(host: HostRecord) -> dict[str, Any]:
    values = {
        name: value
        for name, value in host.settings.items()
        if name in VARIABLES and not VARIABLES[name].metadata.get("incidental")
    }
    values |= {name: host.software[key] for name, key in _IMAGES.items() if key in host.software}
    for engine in (name for name in ENGINES if f"{name} image" in host.software):
        own = {**values["per_engine"].get(engine, {}), "image": host.software[f"{engine} image"]}
        values["per_engine"] = {**values["per_engine"], engine: own}
    repos = [name.partition("@")[0] for name in values["model"]]
    values["model"] = [
        f"{repo}@{revision}" if (revision := host.software.get(f"model {repo}", "")).isalnum() else name
        for name, repo in zip(values["model"], repos, strict=True)
    ]
    return values
