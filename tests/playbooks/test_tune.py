"""tune.yml as a whole, on a stand-in whose speed depends on its arguments."""

import json

from support.lab import listening, stand_in_variables

KNOBS = {"mine": ["--lossy", "--crash"]}


def test_it_finds_the_fast_setting_and_serve_takes_its_variables(lab):
    effects = {"--block-size 64": {"itl_s": 0.01}, "--lossy": {"itl_s": 0.005, "log_probability": -3}}
    effects |= {"--crash": {"crash_at_start": "ValueError: no such kernel"}, "--block-size 256": {"block_size": 128}}
    lab.variables |= stand_in_variables(ttft_s=0.05, effects=effects) | {"cpubench_server_cores": 1}
    lab.variables |= {"cpubench_window": {"warmup": 0.5, "measure": 2}, "cpubench_concurrency": 1}
    run = lab.run("tune", cpubench_tune_knobs=KNOBS)
    assert run.code == 0, run
    tuning = json.loads((run.folder / "tuning.json").read_text())
    assert 1.6 < tuning["gain"] < 2
    steps = {step["option"]: step for step in tuning["hosts"]["here"]["steps"]}
    assert [steps[name]["outcome"] for name in ("--block-size 64", "--lossy", "--crash")] == [
        "kept",
        "rejected",
        "crashed",
    ]
    assert (
        "no such kernel" in steps["--crash"]["reason"] and "did not take effect" in steps["--block-size 256"]["reason"]
    )
    assert "Each knob's effect" in (run.folder / "report.html").read_text()

    assert len(list(run.folder.glob("raw/logs/*/server0.log"))) == run.output.count("] Starting ")

    assert [row["rejected"] for row in run.rows if "--lossy" in row["variant"]] == ["true"]

    record = json.loads((run.folder / "run.json").read_text())
    (run.folder / "run.json").write_text(json.dumps({**record, "finished": None}))
    resumed = lab.run("tune", cpubench_tune_knobs=KNOBS)
    assert not resumed.says("Starting") and json.loads((run.folder / "tuning.json").read_text()) == tuning, resumed

    assert lab.run("serve", "-e", f"@{run.folder}/tuned.yml").code == 0
    assert listening(lab.port) and any("64" in each.info["cmdline"] for each in lab.processes())
