"""The server as the driver sees it: the requests that it accepts, and its metrics."""

from __future__ import annotations

import asyncio
import os
import time
from itertools import product
from typing import Any

import httpx
from guidellm.schemas.backends import OpenAIHTTPBackendArgs

from ...plugins.module_utils.errors import Refusal
from ...plugins.module_utils.jobs import API_KEY, Scrape, Setup

_CHAT, _COMPLETIONS = "chat/completions", "completions"
_NOT_UNDERSTOOD = (400, 404, 405, 422)
_DRAIN_S = 30


def without_key(text: str) -> str:
    """Some servers quote the key in their errors."""
    return text.replace(key, "********") if (key := os.environ.get(API_KEY)) else text


class Target:
    def __init__(self, setup: Setup, chat: bool) -> None:
        self._setup = setup
        self._key = os.environ.get(API_KEY)
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self.client = httpx.AsyncClient(headers=headers, timeout=10, follow_redirects=True)
        self._routes = (_CHAT, _COMPLETIONS) if chat else (_COMPLETIONS, _CHAT)
        self._arguments: OpenAIHTTPBackendArgs | None = None

    async def backend_arguments(self) -> OpenAIHTTPBackendArgs:
        """GuideLLM's settings for the first form of request that the server accepts."""
        if self._arguments is None:
            route, running_usage = await self._negotiate()
            self._arguments = OpenAIHTTPBackendArgs(
                target=self._setup.target,
                model=self._setup.model,
                api_key=self._key,
                request_format=f"/v1/{route}",
                validate_backend=False,
                verify=True,
                http2=False,  # HTTP/2 would put every stream on one connection, which real users do not share
                extras={"body": {"stream_options": {"continuous_usage_stats": running_usage}}},
            )
            # GuideLLM strips a trailing /v1 and adds its own, which is wrong for a server whose routes are under /v3.
            self._arguments.target = self._setup.target
            self._arguments.api_routes[f"/v1/{route}"] = route
        return self._arguments

    async def _negotiate(self) -> tuple[str, bool | None]:
        refusals = []
        for route, running_usage in product(self._routes, (True, None)):
            url = f"{self._setup.target}/{route}"
            prompt = {"messages": [{"role": "user", "content": "Hello"}]} if route == _CHAT else {"prompt": "Hello"}
            options = {"include_usage": True, **({"continuous_usage_stats": True} if running_usage else {})}
            limit = {"max_completion_tokens" if route == _CHAT else "max_tokens": 2}
            body: dict[str, Any] = {"model": self._setup.model, "stream": True, "stream_options": options}
            try:
                response = await self.client.post(url, json={**body, **prompt, **limit}, timeout=120)
            except httpx.HTTPError as error:
                advice = ". Name its authority in cpubench_ca_file." if "CERTIFICATE_VERIFY" in str(error) else ""
                raise Refusal(f"Cannot reach {url}: {type(error).__name__} {error}{advice}") from error
            if response.is_success or response.is_server_error:  # failures under load are for the point to count
                return route, running_usage
            refusals.append(
                f"{url} answered {response.status_code}: {' '.join(without_key(response.text).split())[:300]}"
            )
            if response.status_code not in _NOT_UNDERSTOOD:
                break
        raise Refusal(f"{refusals[0]} Check cpubench_endpoint, cpubench_model and cpubench_api_key.")

    async def scrape(self) -> Scrape | None:
        """None where there are no metrics. Only the wanted lines are kept; the controller parses them."""
        try:
            pages = await asyncio.gather(*map(self.client.get, self._setup.metrics_urls))
        except httpx.HTTPError:
            return None
        wanted = [
            [line for line in page.text.splitlines() if line.startswith(self._setup.metric_names)] for page in pages
        ]
        return Scrape(time.time(), tuple("\n".join(lines) + "\n" for lines in wanted)) if all(wanted) else None

    async def drain(self) -> None:
        """Wait for the server to drop the cancelled requests, so that they do not count against the next point."""
        deadline = time.monotonic() + _DRAIN_S
        while time.monotonic() < deadline and (scrape := await self.scrape()):
            lines = (line for page in scrape.pages for line in page.splitlines())
            if not any(float(line.split()[-1]) for line in lines if line.startswith(self._setup.running_metrics)):
                return
            await asyncio.sleep(0.1)
