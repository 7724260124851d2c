"""The gate's verdicts for the terminal, as Markdown and as JUnit XML."""

import math
from collections.abc import Sequence
from xml.etree import ElementTree

from rich.console import Console

from bench.gate.comparison import GateCheck, GateResult
from reports.formats import markdown
from reports.formats.terminal import print_table
from reports.model.table import Cell, Row, Table
from reports.text import counted, one_line

COLUMNS = ("Model", "Check", "Baseline", "Now", "Change", "Allowed", "Verdict")


def print_comparison(comparison: GateResult, console: Console) -> None:
    print_table(_table(comparison.checks), console)
    console.print()
    for line in [*map(_failure, comparison.failures), _conclusion(comparison)]:
        console.out(line, highlight=False)


def as_markdown(comparison: GateResult) -> str:
    failures = "".join(f"- {markdown.escape(_failure(check))}\n" for check in comparison.failures)
    table = markdown.table(_table(comparison.checks))
    return "\n".join(filter(None, [f"**{_conclusion(comparison)}**\n", failures, table]))


def as_junit(comparison: GateResult, name: str) -> str:
    counts = {"tests": str(len(comparison.checks)), "failures": str(len(comparison.failures))}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, errors="0", name=one_line(name))
    for check in comparison.checks:
        names = {"classname": one_line(check.model), "name": one_line(check.name)}
        case = ElementTree.SubElement(suite, "testcase", names)
        if check.failure:
            failure = ElementTree.SubElement(case, "failure", message=one_line(check.failure))
            failure.text = _failure(check)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _conclusion(comparison: GateResult) -> str:
    failed, total = len(comparison.failures), counted(len(comparison.checks), "check")
    verdict = f"Failed: {failed} of {total}." if failed else f"Passed: {total}."
    if comparison.unchecked:
        verdict += (
            f" Not in the baseline, so not checked: {counted(comparison.unchecked, 'result')}."
        )
    return " ".join([verdict, *comparison.remarks])


def _failure(check: GateCheck) -> str:
    return one_line(f"FAIL {check.model}, {check.name}: {check.failure}")


def _table(checks: Sequence[GateCheck]) -> Table:
    rows, previous = [], None
    for check in checks:
        numbers = (check.expected, check.found, check.change, check.tolerance)
        cells = [Cell(check.model), Cell(check.name)]
        digits = max(2, 1 - math.floor(math.log10(check.tolerance or 1)))
        cells += [Cell(value=number, digits=digits) for number in numbers]
        cells.append(Cell("FAIL", bold=True) if check.failure else Cell("ok"))
        rows.append(Row(cells, rule_above=previous not in (None, check.model)))
        previous = check.model
    caption = "The store against the baseline. Accuracies and transfer rates are in percent."
    return Table("check", caption, [Cell(name) for name in COLUMNS], rows, row_headers=2)
