"""capacity.yml against GuideLLM's goodput profile and bisection with `vllm bench serve`, on one running vLLM.

Then our figures against `vllm bench serve` at the level found. The arguments are the target for TPOT in milliseconds,
and the precision in percent. For equal accuracy, the others measure each level for as long as our answer's level took.
"""

import csv
import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from support import rootfs
from support.lab import BUILD, MODEL, Lab
from support.rootfs import HOME, sh

TOKENS = 128
MOST = 256
BENCH = """import json, sys
from vllm.benchmarks import serve
parser = serve.FlexibleArgumentParser()
serve.add_cli_args(parser)
result = serve.main(parser.parse_args())
print(json.dumps({name: value for name, value in result.items() if isinstance(value, float)}))"""


class Rivals:
    def __init__(self, url: str, limit_ms: float, window_s: float, folder: Path) -> None:
        self.url, self.limit_ms, self.window_s, self.folder = url, limit_ms, window_s, folder
        self.request_s = TOKENS * limit_ms / 1000  # at the target
        self.tokenizer = next(HOME.glob("models/HuggingFaceTB--*"))
        self.levels = 0

    def goodput(self) -> int:
        """Half the requests within the target is its nearest to a mean."""
        profile = {"kind": "goodput", "target_attainment": 0.5, "tolerance": 0.03, "max_streams": MOST}
        options = {
            "backend": {"kind": "openai_http", "target": self.url, "model": MODEL},
            "profile": {**profile, "warmup": self.request_s, "rampup_duration": self.request_s},
            "constraint": {"kind": "max_duration", "seconds": self.request_s + self.window_s},
            "metrics": {"kind": "generative", "sample_size": 0, "slo": {"tpot_ms": self.limit_ms}},
            "data": {"kind": "synthetic_text", "prompt_tokens": TOKENS, "output_tokens": TOKENS},
            "output": {"kind": "json", "path": str(self.folder / "goodput.json")},
        }
        words = (word for name, value in options.items() for word in (f"--{name}", json.dumps(value)))
        sh("taskset", "-c", "0", rootfs.venv("guidellm") / "bin/guidellm", "run", *words)
        [found] = json.loads((self.folder / "goodput.json").read_text())["conclusions"]
        self.levels = len(found["probes"])
        return found["best_passing_streams"]

    def bench(self, level: int) -> dict[str, float]:
        options = {
            "backend": "openai-chat",
            "endpoint": "/v1/chat/completions",
            "base-url": self.url,
            "model": MODEL,
            "tokenizer": self.tokenizer,
            "dataset-name": "random",
            "random-input-len": TOKENS,
            "random-output-len": TOKENS,
            "max-concurrency": level,
            "num-prompts": level * math.ceil(self.window_s / self.request_s),
        }
        words = (f"--{name}={value}" for name, value in options.items())
        output = sh("taskset", "-c", "0", self.python, "-c", BENCH, *words, "--ignore-eos", "--disable-tqdm")
        return json.loads(output.splitlines()[-1])

    def bisection(self) -> int:
        """Doubling from four, as goodput does."""
        low, high, self.levels = 0, None, 0
        while high is None or high - low > max(1, 0.03 * low):
            level = (low + high) // 2 if high else max(4, 2 * low)
            self.levels += 1
            low, high = (level, high) if self.bench(level)["mean_tpot_ms"] <= self.limit_ms else (low, level)
        return low

    @property
    def python(self) -> Path:
        return rootfs.venv("vllm") / "bin/python"


def timed(name: str, search: Callable[[], int], rivals: Rivals, ours_s: float) -> None:
    began = time.perf_counter()
    users, spent_s = search(), time.perf_counter() - began
    print(f"{name}: {users} users, {rivals.levels} levels, {spent_s:.0f} s, {spent_s / ours_s:.2f} times ours.")


def main(limit_ms: str = "50", precision: str = "2") -> None:
    server, client = (Lab(Path(tempfile.mkdtemp(prefix="cpubench-capacity-"))) for dummy in range(2))
    work = {"cpubench_workloads": [{"prompt_tokens": TOKENS, "output_tokens": TOKENS}]}
    server.variables |= BUILD | work | {"cpubench_concurrency": MOST, "cpubench_server_cores": 1}
    url = f"http://127.0.0.1:{server.port}"
    client.variables |= work | {"cpubench_endpoint": url, "cpubench_loadgen_cpus": "0", "cpubench_window": "adaptive"}
    percents = {"output_tokens_per_s": 1, "itl_ms": 1.5, "tpot_ms": 1.5, "e2e_s": 2.5, "ttft_ms": 5}
    client.variables["cpubench_precision"] = {name: times * float(precision) for name, times in percents.items()}
    try:
        assert (served := server.run("serve")).code == 0, served
        began = time.perf_counter()
        run = client.run("capacity", cpubench_slo={"tpot_ms": limit_ms})
        ours_s = time.perf_counter() - began
        assert run.code == 0, run
        [found] = csv.DictReader((run.folder / "capacity.csv").read_text().splitlines())
        users = found["max_concurrency"]
        [staggered] = [row for row in run.rows if row["concurrency"] == users]
        print(
            f"capacity.yml: {users} users, {found['levels']} levels, {ours_s:.0f} s; its answer's window "
            f"{staggered['window_s']} s."
        )
        rivals = Rivals(url, float(limit_ms), float(staggered["window_s"]), client.folder)
        timed("goodput", rivals.goodput, rivals, ours_s)
        timed("Bisection", rivals.bisection, rivals, ours_s)

        theirs = rivals.bench(int(users))
        print(f"With {users} at once, output tokens/s, TTFT and TPOT:")
        print(
            "  vllm bench serve",
            *(f"{theirs[name]:.1f}" for name in ("output_throughput", "mean_ttft_ms", "mean_tpot_ms")),
        )
        for stagger in (False, True):
            [row] = client.run(
                "baseline", cpubench_concurrency=users, cpubench_stagger=stagger, cpubench_run_id=str(stagger)
            ).rows
            figures = (row[name] for name in ("output_tokens_per_s", "ttft_ms_mean", "tpot_ms_mean"))
            print("  ours, staggered" if stagger else "  ours, in lockstep", *figures)
    finally:
        server.run("teardown")
    print(f"The runs are in {client.folder}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
