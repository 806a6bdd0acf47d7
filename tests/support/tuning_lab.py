"""Simulated machines for the tuner: the real planner and search, over a formula in place of a server."""

import math
import random
from dataclasses import dataclass, field, replace
from itertools import product

from ansible_collections.cpubench.llm.plugins.module_utils.distribution import Distribution
from ansible_collections.cpubench.llm.plugins.plugin_utils.results.records import Ceiling, PointRecord, Scores
from ansible_collections.cpubench.llm.plugins.plugin_utils.tuning.tuner import Tuner

from .machines import machine, plan_of, probed
from .records import CLIENT, CONFIGURATION

FLAGS = {"--max-num-batched-tokens": "batch_tokens", "--max-num-seqs": "batch_requests", "--block-size": "block_size"}
START_S, WINDOW_S = 60, 30


def traits(deployment):
    """What a simulated machine's speed can depend on."""
    arguments, placement = deployment.settings.server_args, deployment.placement
    return {
        "model": deployment.name,
        "shape": (len(placement.servers), len(placement.servers[0].ranks)),
        "reserved": deployment.settings.reserved_cores,
        "bound": deployment.settings.bind_threads,
        **dict(zip(arguments[::2], arguments[1::2], strict=True)),
    }


@dataclass
class Simulated:
    """`effects` multiplies the speed for each (trait, value) that holds. An effect of 0 crashes the server."""

    effects: dict = field(default_factory=dict)
    losses: dict = field(default_factory=dict)  # of log-probability for each token, by model
    noise: float = 0.008
    ceiling: float = 1e9
    seed: int = 0
    measured: list = field(default_factory=list)

    def speed(self, deployment):
        return math.prod(self.effects.get(trait, 1) for trait in traits(deployment).items())

    def best_speed(self):
        by_trait = {name: [1] for name, value in self.effects}
        for (name, dummy), effect in self.effects.items():
            by_trait[name].append(effect)
        return max(map(math.prod, product(*by_trait.values())))

    @staticmethod
    def tpot_ms(speed, users):
        return (20 + 2 * users) / speed

    def capacity(self, speed, limit_ms=100):
        users = int((limit_ms * speed - 20) / 2)
        return 1000 * users / self.tpot_ms(speed, users)

    def measure(self, point, position, left_s):
        deployment, load, name = point.deployment, point.load, point.id("a")
        fresh = (
            not self.measured
            or self.measured[-1].server[1:] != point.server[1:]
            or self.measured[-1].deployment.variant != deployment.variant
        )
        self.measured.append(point)
        configuration = replace(CONFIGURATION, variant=deployment.variant)
        blank = PointRecord(name, configuration, load, point.repeat, [], spent_s=WINDOW_S + START_S * fresh)
        if not (speed := self.speed(deployment)):
            return replace(blank, reasons=["server0 exited with code 1."], abandoned=True)
        tpot_ms = self.tpot_ms(speed * random.Random(f"{self.seed}{name}").gauss(1, self.noise), load.concurrency)
        client = replace(
            CLIENT, output_tokens_per_s=1000 * load.concurrency / tpot_ms, tpot_ms=Distribution.of([tpot_ms] * 9)
        )
        facts = {"batch_tokens": "2048", "batch_requests": "256", "block_size": "128", "version": "0.32.0"}
        facts |= {FLAGS[flag]: value for flag, value in traits(deployment).items() if flag in FLAGS}
        return replace(
            blank,
            client=client,
            read_back={"server0": {"facts": facts}},
            precision_percent={"output_tokens_per_s": 2, "tpot_ms": 3},
            ceiling=Ceiling(100, 1, self.ceiling, 100 * client.output_tokens_per_s / self.ceiling),
        )

    def score(self, point, context_tokens):
        chance, loss = random.Random(0), self.losses.get(point.deployment.name, 0)
        return Scores([-chance.expovariate(0.4) - loss for dummy in range(500)], 5)

    def tune(self, **given):
        run = plan_of({"a": probed("a", machine(nodes=2, cores=16), **given)}, "tune")
        notes = []
        Tuner(run, run.hosts["a"], self, notes.append).tune()
        return notes[-1]

    def winner(self, tuning):
        return next(each.deployment for each in self.measured if each.deployment.variant == tuning.winner.option)
