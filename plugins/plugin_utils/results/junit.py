"""junit.xml, for CI."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from . import findings
from .comparison import Comparison
from .ledger import Results
from .summary import Row
from .sweeps import Labels


def render(results: Results, rows: list[Row], compared: Comparison | None) -> str:
    labels = Labels(rows)
    cases = [
        (row.configuration.host, f"{labels.of(row)}, {row.load.level}", row.reason if row.faulty else "")
        for row in rows
    ]
    cases += [(name, "the host completes its run", " ".join(reasons)) for name, reasons in results.run.failures.items()]
    cases += [("run", "every planned point is measured", reason) for reason in findings.unfinished(results)]
    if compared:
        cases.append(("run", f"no regression from {compared.reference}", " ".join(compared.regressions)))
    failures = sum(bool(case[2]) for case in cases)
    suite = ElementTree.Element("testsuite", name=results.run.run_id, tests=str(len(cases)), failures=str(failures))
    for host, name, reason in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=host, name=name)
        if reason:
            ElementTree.SubElement(case, "failure", message=reason)
    ElementTree.indent(suite)
    # A server's log may hold control characters, which XML cannot.
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", ElementTree.tostring(suite, encoding="unicode")) + "\n"
