"""Adaptive windows against standard ones on real vLLM, and what the harness costs during the standard ones.

The arguments are a playbook, a workload and its levels. With none it runs all of CASES, which takes two to three hours.
"""

import gzip
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from ansible_collections.cpubench.llm.plugins.module_utils import precision
from ansible_collections.cpubench.llm.plugins.plugin_utils.results.ledger import Ledger
from support.lab import DEMO, Lab, Run, wait_for

FIGURES = ("output_tokens_per_s", "itl_ms_mean", "ttft_ms_mean")
WATCHED_S = 420
CASES = [("baseline", "chat", "1,2,4,8,16,32"), ("realistic", "chat", "8"), ("baseline", "summarization", "8")]


def harness_percent(lab: Lab) -> float:
    """Of one core: the supervisors, the sampler and the polls."""

    def cpu_s() -> float:
        ours = [
            each
            for each in lab.processes()
            if {"cpubench.agent.supervisor", "cpubench.agent.sampler"} & set(each.cmdline())
        ]
        [worker] = psutil.Process(lab.playbook.pid).children()
        return sum(sum(each.cpu_times()[:2]) for each in ours) + sum(
            worker.cpu_times()[2:4]
        )  # the polls are its children

    wait_for(lambda: " so far" in lab.output, 900)
    before = cpu_s()
    time.sleep(WATCHED_S)
    return 100 * (cpu_s() - before) / WATCHED_S


def load_s(run: Run) -> float:
    """From the first request of the first point to the writing of the last, so with the gaps between points."""
    last = max(path.stat().st_mtime for path in run.folder.glob("points/*"))
    return last - min(point["opened"] - point["warmup_s"] for point in run.points)


def wander_percent(point: dict[str, Any]) -> float:
    """How far each tenth of a window is from the whole (RMS). No window ten times shorter can expect to come closer."""
    steps = point["client_timeline"]["output_tokens_per_s"]
    size = len(steps) // 10
    tenths = [statistics.fmean(steps[start : start + size]) for start in range(0, len(steps), size)]
    return float(100 * statistics.pstdev(tenths) / statistics.fmean(tenths))


def waiting_for_precision_s(run: Run) -> float:
    """The time that adaptive windows stayed open after they had their least length and their requests."""
    waited_s = 0.0
    for point in Ledger(run.folder).read().points:
        with gzip.open(run.folder / f"raw/{point.id}.requests.jsonl.gz") as file:
            whole = [each for each in map(json.loads, file) if each["output_tokens"] and not each["lead_in"]]
        ends_s = sorted(each["end_ms"] / 1000 for each in whole if each["end_ms"] > 0)
        least_s = max(precision.SHORTEST_S, ends_s[: precision.requests_needed(point.load)][-1])
        waited_s += max(0, point.measure_s - least_s)
    return waited_s


def compare(standard: Run, adaptive: Run) -> None:
    long_points, short_points = ({p["load"]["concurrency"]: p for p in run.points} for run in (standard, adaptive))
    for short, long in zip(adaptive.rows, standard.rows, strict=True):
        level = int(long["concurrency"])
        own, claimed = (points[level]["precision_percent"][FIGURES[0]] for points in (long_points, short_points))
        gaps = (
            f"{name} {float(long[name]):.1f} ({float(short[name]) / float(long[name]) - 1:+.1%})" for name in FIGURES
        )
        counter = float(long["output_tokens_per_s"]) / float(long["server_output_tokens_per_s"]) - 1
        print(
            f"{level} at once, adaptive for {float(short['window_s']):.0f} s to {claimed:.1f}%: {', '.join(gaps)}. "
            f"The standard window's interval is {own:.1f}%, its tenths wander by "
            f"{wander_percent(long_points[level]):.1f}%, and it is {counter:+.2%} from the server's counter."
        )
    print(
        f"Standard {load_s(standard):.0f} s, adaptive {load_s(adaptive):.0f} s: "
        f"{load_s(standard) / load_s(adaptive):.1f} times sooner. "
        f"Of that, {waiting_for_precision_s(adaptive):.0f} s were spent waiting for precision."
    )


def measure(playbook: str, workload: str, levels: str) -> None:
    lab = Lab(Path(tempfile.mkdtemp(prefix="cpubench-windows-")))
    lab.variables |= {**DEMO, "cpubench_workloads": workload, "cpubench_concurrency": levels}
    print(f"{playbook}.yml with {workload}, in {lab.folder}")
    runs = []
    for window in ("standard", "adaptive"):
        process = lab.start(playbook, cpubench_window=window, cpubench_run_id=window)
        if window == "standard":
            print(f"The harness uses {harness_percent(lab):.2f}% of a core.")
        if process.wait():
            sys.exit(f"The {window} run failed.")
        runs.append(lab.finish(process))
    compare(*runs)


if __name__ == "__main__":
    for case in [sys.argv[1:]] if sys.argv[1:] else CASES:
        measure(*case)
