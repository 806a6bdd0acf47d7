"""A batching server under a closed loop of staggered streams, a step at a time."""

import math
import random
from dataclasses import dataclass

from ansible_collections.cpubench.llm.plugins.module_utils import client_track, precision
from ansible_collections.cpubench.llm.plugins.module_utils.client_track import Request
from ansible_collections.cpubench.llm.plugins.module_utils.load import Length, Load, Workload
from ansible_collections.cpubench.llm.plugins.plugin_utils.planning.settings import Settings

ADAPTIVE = Settings(window="adaptive").timing


@dataclass(frozen=True)
class Machine:
    streams: int = 4
    request_s: float = 10  # about
    spread: float = 0  # of the output length, over its mean
    jitter: float = 0.05  # of each step
    drift: float = 0  # the standard deviation of the machine's speed
    drift_s: float = 10  # and how long it stays off
    tokens: int = 32

    @property
    def load(self):
        output = Length(self.tokens, round(self.tokens * self.spread))
        return Load(Workload("w", 1, Length(64), output), self.streams, None, ADAPTIVE, True)

    def steps(self, seed):
        """The time and the requests so far, after each step.

        A step is slower with more context, and much slower with a prompt.
        """
        chance, output = random.Random(seed), self.load.workload.output
        step_s, now, speed = self.request_s / self.tokens, 0, chance.gauss(0, self.drift)

        length = output.samples(random.Random(f"lengths {seed}")).__next__
        running = [
            Request(0, max(1, length() * (n + 1) // self.streams), 64, self.streams > 1) for n in range(self.streams)
        ]
        requests = list(running)
        while True:
            work = (
                0.7
                + sum(0.4 * len(each.stamps) / self.tokens + 4 * (not each.stamps) for each in running) / self.streams
            )
            kept = math.exp(-step_s * work / self.drift_s)
            speed = kept * speed + chance.gauss(0, self.drift * math.sqrt(1 - kept**2))
            now += step_s * work * (1 + speed + chance.gauss(0, self.jitter))
            for index, request in enumerate(running):
                request.stamps.append(now)
                request.counts.append(1)
                if len(request.stamps) == request.asked_tokens:
                    request.end, request.output_tokens = now, request.asked_tokens
                    running[index] = Request(now, length(), 64)
                    requests.append(running[index])
            yield now, requests

    def truth(self):
        long_s = max(20_000, 1000 * self.request_s)
        requests = next(requests for now, requests in self.steps(-1) if now > long_s)
        return client_track.reduce(requests, 5 * self.request_s, long_s)

    def adaptive_window(self, seed):
        """The figures, their half-widths as a result states them, and the seconds taken.

        It looks as often as the driver does.
        """
        load, opened, look = self.load, None, 0
        for now, requests in self.steps(seed):
            opened = opened or precision.opening(requests, load)
            if opened and now >= look:
                look = now + max(0.5, (now - opened) / 30)
                ending = precision.ending(requests, load, opened)
                if ending or now > opened + ADAPTIVE.measure_s:
                    closed = ending.closed if ending else now
                    widths = precision.claimed(load, precision.half_widths(requests, load, opened, closed))
                    return client_track.reduce(requests, opened, closed), widths, now
        raise AssertionError


def open_loop(rate_per_s, seed, tokens=32, request_s=(10, 0.2)):
    """The time and the requests so far, after each step, where a request takes a + b * (those in flight) seconds."""
    chance, now, requests, running = random.Random(seed), 0, [], []
    due = chance.expovariate(rate_per_s)
    while True:
        now += (request_s[0] + request_s[1] * len(running)) / tokens
        for request in running:
            request.stamps.append(now)
            request.counts.append(1)
            if len(request.stamps) == tokens:
                request.end, request.output_tokens = now, tokens
        running = [request for request in running if not request.end]
        while due <= now:
            requests.append(Request(due, tokens, 64))
            running.append(requests[-1])
            due += chance.expovariate(rate_per_s)
        yield now, requests
