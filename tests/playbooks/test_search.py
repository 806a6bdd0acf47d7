"""Adaptive windows and the capacity search, against a stand-in whose limit is known."""

import csv

import pytest
from support.lab import endpoint, stand_in_variables


def capacity_of(run):
    with (run.folder / "capacity.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    return row


def test_the_search_finds_the_limit_and_prices_it(lab):
    del lab.variables["cpubench_window"]
    lab.variables |= {"cpubench_slo": "tpot_ms=55", "cpubench_price_per_hour": 3.6, "cpubench_users": 100}
    with endpoint(ttft_s=0.1, itl_s=0.02, itl_per_stream_s=0.01) as url:  # 4 users get 50 ms, and 5 get 60
        run = lab.run("capacity", cpubench_endpoint=url)
    assert run.code == 0, run
    row = capacity_of(run)
    assert [row[name] for name in ("max_concurrency", "first_failing", "confirmed", "levels", "servers_needed")] == [
        "4",
        "5",
        "true",
        "3",
        "25",
    ]
    assert float(row["output_tokens_per_s"]) == pytest.approx(4 * 24 / (0.1 + 23 * 0.05), rel=0.02)
    assert float(row["cost_per_million_tokens"]) == pytest.approx(1000 / float(row["output_tokens_per_s"]), rel=1e-3)
    assert all(each["window"] == "adaptive" and float(each["window_s"]) < 60 for each in run.rows)


def test_offline_mode_keeps_the_server_full(lab):
    run = lab.run("capacity", cpubench_mode="offline", cpubench_max_concurrency=16, **stand_in_variables())
    assert run.code == 0, run
    assert float(capacity_of(run)["documents_per_hour"]) == pytest.approx(16 * 3600 / 0.66, rel=0.05)
    assert "--max-num-batched-tokens=4096" in run.record["hosts"]["here"]["deployments"][0]["commands"][0]
