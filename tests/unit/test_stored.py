"""A results folder in each released format must open in every later release."""

import json
import shutil
from dataclasses import asdict

import pytest
from ansible_collections.cpubench.llm.plugins.plugin_utils.results import publish
from ansible_collections.cpubench.llm.plugins.plugin_utils.results.ledger import Ledger
from ansible_collections.cpubench.llm.plugins.plugin_utils.results.records import FORMAT
from support.lab import ROOT


def holds(read, stored):
    if isinstance(stored, dict):
        return all(holds(read[name], value) for name, value in stored.items() if name not in ("format", "valid"))
    if isinstance(stored, list):
        return all(holds(*pair) for pair in zip(read, stored, strict=True))
    return read == stored


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_opens_whole(tmp_path, version):
    folder = shutil.copytree(ROOT / f"tests/stored/format-{version}", tmp_path / "run")
    results = Ledger(folder).read()
    records = {"run.json": results.run, "tuning/here.json": results.tunings["here"]}
    records |= {f"points/{point.id}.json": point for point in results.points}
    assert len(records) == len(list(folder.rglob("*.json")))
    for name, record in records.items():
        assert holds(json.loads(json.dumps(asdict(record))), json.loads((folder / name).read_text())), name
    assert publish.everything(results).headline["gain"] == results.tunings["here"].gain > 1
