"""Everything that is derived from a run's stored files: the table, summary.csv, junit.xml,
reproduce.yml and the report.
"""

from __future__ import annotations

import csv
import io
import re
from textwrap import fill
from typing import Any
from xml.etree import ElementTree

from ...module_utils.files import write_atomically
from ..wording import figure, table
from . import capacity, findings, page, reproduce
from .ledger import Results
from .summary import Row, columns, rows_of
from .sweeps import Labels, sweeps_of

REPORT = "report.html"
_MOST_FINDINGS_PRINTED = 12
_TABLE = {
    "Out tok/s": "output_tokens_per_s",
    "TTFT ms": "ttft_ms_mean",
    "TPOT ms": "tpot_ms_mean",
    "ITL p99 ms": "itl_ms_p99",
    "E2E s": "e2e_s_mean",
    "CV %": "cv_percent",
}


def everything(results: Results) -> tuple[str, list[str]]:
    """Write the files. Return the text for the terminal, and the reasons, if any, that the run has failed."""
    rows = rows_of(results)
    sweeps = sweeps_of(rows)
    flat = [columns(row) for row in rows]
    faults, found, caveats = findings.faults(results), findings.findings(sweeps), findings.caveats(rows)
    searches = capacity.capacities(results)
    found = [capacity.finding(each) for each in searches] or found
    variables = reproduce.variables(results.run)
    files = {
        "summary.csv": _csv(flat),
        "junit.xml": _junit(results, rows),
        "reproduce.yml": variables,
        REPORT: page.render(
            results, rows, flat, sweeps, {"faults": faults, "findings": found, "caveats": caveats}, variables
        ),
    }
    if searches:
        files["capacity.csv"] = _csv([capacity.columns(each) for each in searches])
    for name, text in files.items():
        write_atomically(results.folder / name, text.encode(errors="replace"))
    labels = Labels(rows)
    invalid = [f"Invalid: {labels.of(row)}, {row.load.level}. {row.reason}" for row in rows if row.faulty]
    sentences = [*found[:_MOST_FINDINGS_PRINTED], *caveats, *invalid[:_MOST_FINDINGS_PRINTED]]
    lines = [
        *_table(rows, flat),
        "",
        *(fill(each, 110, initial_indent="* ", subsequent_indent="  ") for each in sentences),
    ]
    return "\n".join(["", *lines, "", f"Report: {results.folder / REPORT}", ""]), faults


def _table(rows: list[Row], flat: list[dict[str, Any]]) -> list[str]:
    labels = Labels(rows)
    body = [
        [
            labels.of(row),
            values["isolation"],
            str(row.load.concurrency or f"{row.load.rate_per_s:g}/s"),
            str(values["requests"]),
            *(figure(values[name]) for name in _TABLE.values()),
            values["grade"] or ("INVALID" if row.faulty else "misses target"),
        ]
        for row, values in zip(rows, flat, strict=True)
    ]
    return table(["Workload", "Isolation", "Load", "Requests", *_TABLE, "Grade"], body, text_columns=2)


def _csv(flat: list[dict[str, Any]]) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows([list(flat[0]), *(map(_cell, values.values()) for values in flat)] if flat else [])
    return out.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return round(value, 4)
    # A spreadsheet would run text that starts like a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _junit(results: Results, rows: list[Row]) -> str:
    labels = Labels(rows)
    cases = [
        (row.configuration.host, f"{labels.of(row)}, {row.load.level}", row.reason if row.faulty else "")
        for row in rows
    ]
    cases += [(name, "the host completes its run", " ".join(reasons)) for name, reasons in results.run.failures.items()]
    cases += [("run", "every planned point is measured", reason) for reason in findings.unfinished(results)]
    failures = sum(bool(case[2]) for case in cases)
    suite = ElementTree.Element("testsuite", name=results.run.run_id, tests=str(len(cases)), failures=str(failures))
    for host, name, reason in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=host, name=name)
        if reason:
            ElementTree.SubElement(case, "failure", message=reason)
    ElementTree.indent(suite)
    # A server's log may hold control characters, which XML cannot.
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", ElementTree.tostring(suite, encoding="unicode")) + "\n"
