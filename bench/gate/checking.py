"""What `bench check` does, with `--update` and without, and how it shows its verdicts."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from rich.console import Console

from bench.errors import InputError
from bench.gate.baseline import (
    FORMAT,
    Baseline,
    FoundModel,
    Tolerances,
    gated_models,
    read_baseline,
    write_baseline,
)
from bench.gate.comparison import GateCheck, GateResult, blind_spots, compare
from bench.store.reading import read_stores
from reports.formats import markdown
from reports.formats.terminal import print_table
from reports.model.table import Cell, Row, Table
from reports.records.collection import Collection
from reports.text import counted, one_line

Tell = Callable[[str], None]


def check(path: Path, stores: Sequence[Path], points: float | None, tell: Tell) -> GateResult:
    baseline = read_baseline(path)
    return compare(baseline, _found(read_stores(stores, tell)), points)


def _found(collection: Collection) -> list[FoundModel]:
    known = len(collection.damaged)
    found = gated_models(collection)
    for path in collection.damaged[known:]:
        raise InputError(
            f"{path} is damaged, so what was last measured is unknown. "
            "Delete it, and run the commands that you gate again."
        )
    return found


def update(path: Path, stores: Sequence[Path], points: float | None, tell: Tell) -> int:
    """Write the baseline, with the tolerances that it had, and count its results."""
    try:
        earlier = read_baseline(path) if path.exists() and path.stat().st_size else None
    except InputError as error:
        raise InputError(f"{error} It was left as it is: delete it to start afresh.") from error
    collection = read_stores(stores, tell)
    if collection.damaged:
        raise InputError("A baseline of a damaged store could lack results, so none was written.")
    entries = _found(collection)
    if failed := dict.fromkeys(entry.label for entry in entries if entry.failed):
        raise InputError(
            f"The last command for {', '.join(failed)} failed or was stopped, so a baseline "
            "could lack results, and none was written. Run that command again."
        )
    stored = Counter(model.label for model in collection.models.values())
    for label in stored - Counter(entry.label for entry in entries):
        tell(f"Of the models called {label}, only the last is written. --name tells them apart.")
    entries = [entry for entry in entries if entry.results]
    if not entries:
        raise InputError("The store has no results, and an empty baseline could never fail.")
    labels = {entry.label for entry in entries}
    by_label = earlier.tolerances_by_label if earlier else {}
    baseline = Baseline(
        format=FORMAT,
        tolerances=(earlier.tolerances if earlier else Tolerances()).with_accuracy(points),
        tolerances_by_label={label: own for label, own in by_label.items() if label in labels},
        models=list(entries),
    )
    write_baseline(path, baseline)
    for remark in blind_spots(baseline):
        tell(f"Note: {remark}")
    return sum(len(entry.results) for entry in entries)


COLUMNS = ("Model", "Check", "Baseline", "Now", "Change", "Allowed", "Verdict")


def print_comparison(comparison: GateResult, console: Console) -> None:
    print_table(_table(comparison.checks), console)
    console.print()
    for line in [*map(_failure, comparison.failures), _conclusion(comparison)]:
        console.out(line, highlight=False)


def as_markdown(comparison: GateResult) -> str:
    failures = "".join(f"- {markdown.escape(_failure(check))}\n" for check in comparison.failures)
    parts = [
        f"**{_conclusion(comparison)}**\n",
        failures,
        markdown.table(_table(comparison.checks)),
    ]
    return "\n".join(filter(None, parts))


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
