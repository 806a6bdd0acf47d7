"""A deployment's servers on the machine under test: started, warmed up, read back and stopped."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from typing import Any

from ...module_utils.errors import Refusal, present
from ...module_utils.jobs import API_KEY
from ..planning import installs
from ..planning.units import BALANCER_CONFIG, Units
from . import read_back
from .link import LEASE_S, POLL_S, Link
from .session import Session, trouble

KEY_FILE = "api_key"


class Servers:
    def __init__(self, units: Units, link: Link) -> None:
        self._units, self._plan = units, units.plan
        self.session = Session(link, units.plan.host, units.server_folder, units.placement.housekeeping_cpus)
        self.key = (units.plan.settings.api_key or secrets.token_urlsafe(32)) if units.keyed else None
        ports = units.plan.server_ports(units.placement)
        self.urls = {f"server{index}": units.plan.url(port) for index, port in enumerate(ports)}
        self.front_url = units.plan.url(units.plan.settings.port)

    def start(self, to_stay: bool = False) -> None:
        """A server that is to stay has no lease and no sampler, and leaves its key in its private folder."""
        units = self._units
        specs = [unit.spec({API_KEY: self.key} if self.key else {}) for unit in units.servers()]
        files = {KEY_FILE: self.key.encode()} if to_stay and self.key else {}
        if len(self.urls) > 1:
            specs.append(units.balancer().spec({}))
            files[BALANCER_CONFIG] = units.balancer_config().encode()
        if not to_stay:
            specs.append(units.sampler().spec({}))
        shared = self._plan.shares_cpus(units.deployment)
        self.session.start(specs, files, units.placement.server_cpus, shared, None if to_stay else LEASE_S)

    def await_ready(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        timeout_s = self._plan.settings.startup_timeout_s
        deadline = time.monotonic() + timeout_s
        urls = [url + self._plan.engine.ready_path for url in {*self.urls.values(), self.front_url}]
        wait_s = 10.0  # short at first, so that `meanwhile` notices early if the driver has failed
        while not (health := self.session.call("servers.await_ready", urls=urls, wait_s=min(wait_s, timeout_s)))[
            "done"
        ]:
            if problem := trouble(health, self._plan.engine.advice):
                raise Refusal(f"While starting, {problem}")
            if time.monotonic() > deadline:
                raise Refusal(
                    f"The server did not answer within {timeout_s} s. See its log, or raise cpubench_startup_timeout_s."
                )
            meanwhile()
            wait_s = min(POLL_S, wait_s + 10)
        body = {"model": self._units.deployment.name, "prompt": "Hello", "max_tokens": 4}
        for url in self.urls.values():
            self.session.call("servers.warm_up", url=f"{url}/v1/completions", key=self.key, body=body)
            meanwhile()

    def trouble(self) -> str | None:
        return trouble(self.session.call("health"), self._plan.engine.advice)

    def read_back(self) -> read_back.Verdict:
        model = present(self._units.deployment.model)
        found: dict[str, Any] = self.session.call(
            "servers.read_back",
            metrics_urls={name: f"{url}/metrics" for name, url in self.urls.items()},
            key=self.key,
            worker=self._plan.engine.worker_title,
            weights=list(model.mounts) or [installs.model_path(self._plan.host, model)],
        )
        if problem := trouble(found, self._plan.engine.advice):
            return read_back.Verdict({}, [problem], alive=False)
        return read_back.judge(self._plan, self._units.deployment, found["servers"])
