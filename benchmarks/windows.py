"""Adaptive windows against standard ones on real vLLM, and what the harness costs during the standard ones.

The arguments are a workload and its levels. The default, chat 1,2,4,8,16,32, takes over an hour.
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil
from support.lab import DEMO, Lab, Run, wait_for

FIGURES = ("output_tokens_per_s", "itl_ms_mean", "ttft_ms_mean")
WATCHED_S = 420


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


def main(workload: str = "chat", levels: str = "1,2,4,8,16,32") -> None:
    lab = Lab(Path(tempfile.mkdtemp(prefix="cpubench-windows-")))
    lab.variables |= {**DEMO, "cpubench_workloads": workload, "cpubench_concurrency": levels}
    playbook = lab.start("baseline", cpubench_window="standard", cpubench_run_id="standard")
    print(f"The harness uses {harness_percent(lab):.2f}% of a core.")
    playbook.wait()
    standard = lab.finish(playbook)
    playbook = lab.start("baseline", cpubench_window="adaptive", cpubench_run_id="adaptive")
    playbook.wait()
    adaptive = lab.finish(playbook)
    if adaptive.code or standard.code:
        sys.exit(f"A run failed; see {lab.folder}.")
    for short, long in zip(adaptive.rows, standard.rows, strict=True):
        gaps = (
            f"{name} {float(long[name]):.1f} ({float(short[name]) / float(long[name]) - 1:+.1%})" for name in FIGURES
        )
        counter = float(long["output_tokens_per_s"]) / float(long["server_output_tokens_per_s"]) - 1
        print(
            f"{long['concurrency']} at once, adaptive for {float(short['window_s']):.0f} s: "
            f"{', '.join(gaps)}; against the server's counter {counter:+.2%}"
        )
    print(
        f"Standard {load_s(standard):.0f} s, adaptive {load_s(adaptive):.0f} s: "
        f"{load_s(standard) / load_s(adaptive):.1f} times sooner."
    )
    print(f"The runs are in {lab.folder}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
