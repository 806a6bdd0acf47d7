"""The time that a repeated run spends outside its windows, and the token rate that one core can follow. Needs root."""

import tempfile
import time
from pathlib import Path

from support.lab import Lab, endpoint, stand_in_variables
from support.namespaces import two_hosts

WINDOW = {"warmup": 1, "measure": 2}
START_S = 15


def outside_windows_s(lab: Lab, points: int) -> float:
    """And outside the server's start, which is long enough to hide GuideLLM's, as vLLM's is."""
    began = time.perf_counter()
    run = lab.run(
        "baseline",
        cpubench_concurrency=list(range(1, points + 1)),
        cpubench_run_id=f"run{time.time_ns()}",
        **stand_in_variables(start_s=START_S),
    )
    assert run.code == 0, run
    return time.perf_counter() - began - START_S - points * sum(WINDOW.values())


def report_overhead(lab: Lab, kind: str) -> None:
    dummy, one, six = (outside_windows_s(lab, points) for points in (1, 1, 6))  # the first may install
    each = (six - one) / 5
    print(f"A {kind} spends {one - each:.1f} s outside its windows, and {each:.1f} s more for each point.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        lab.variables["cpubench_window"] = WINDOW
        report_overhead(lab, "local run")
        remote = Lab(Path(folder))
        remote.variables["cpubench_window"] = WINDOW
        with two_hosts(remote):
            report_overhead(remote, "run on two hosts over SSH")
        lab.variables |= {
            "cpubench_window": {"warmup": 3, "measure": 5},
            "cpubench_workloads": [{"prompt_tokens": 32, "output_tokens": 128}],
        }
        with endpoint(ttft_s=0.02, itl_s=0.02) as url:
            run = lab.run(
                "baseline", cpubench_endpoint=url, cpubench_loadgen_cpus="0", cpubench_concurrency="64,128,160,256"
            )
        for point in sorted(run.points, key=lambda point: point["load"]["concurrency"]):
            client, row = (
                point["client"],
                next(row for row in run.rows if row["concurrency"] == str(point["load"]["concurrency"])),
            )
            verdict = (
                f"ITL P50 {row['itl_ms_p50']} ms and P99 {row['itl_ms_p99']} ms, of a true 20"
                if point["valid"]
                else point["reasons"][0]
            )
            print(f"{client['output_tokens_per_s']:.0f} tokens/s on one core: {verdict}")


if __name__ == "__main__":
    main()
