"""Reading a baseline as people save it, and writing one that reads well in a diff."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bench.config import names
from bench.errors import InputError
from bench.gate.baseline import FORMAT, Baseline, Entry, Score, Tolerances
from reports.records.sealed import write_bytes

MAX_MEGABYTES = 32


def read_baseline(path: Path) -> Baseline:
    data = _parse(path)
    if not isinstance(data, dict) or not data.keys() & {"models", "tolerances"}:
        raise InputError(f"{path} is JSON, but not a baseline of `bench check`.")
    if isinstance(version := data.get("format"), int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, which needs a newer fdt-bench.")
    try:
        baseline = Baseline.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path}: {_explain(error)}") from error
    labels = dict.fromkeys(entry.label for entry in baseline.models)
    for label in baseline.tolerances_by_label.keys() - labels:
        raise InputError(f"{path}: at tolerances_by_label: {_suggest(label, labels, 'label')}")
    return baseline


def write_baseline(path: Path, baseline: Baseline) -> None:
    """A line for each fact and each result, in a fixed order, with no times and no paths."""
    ordered = sorted(baseline.models, key=lambda entry: (entry.description, entry.variant))
    models = ",\n".join(map(_entry_text, ordered))
    own = baseline.model_dump(exclude_unset=True).get("tolerances_by_label")
    by_label = f'  "tolerances_by_label": {_line(own)},\n' if own else ""
    text = (
        f'{{\n  "format": {FORMAT},\n'
        f'  "tolerances": {_line(baseline.tolerances.model_dump(exclude_none=True))},\n{by_label}'
        f'  "models": [\n{models}\n  ]\n}}\n'
    )
    write_bytes(path.resolve(), text.encode())


def _entry_text(entry: Entry) -> str:
    facts = entry.model_dump(exclude_defaults=True, exclude={"results"})
    head = "".join(f'      "{name}": {_line(value)},\n' for name, value in facts.items())
    scores = (score.model_dump(exclude_defaults=True) for score in entry.results)
    results = ",\n".join(f"        {_line(score)}" for score in scores)
    return f'    {{\n{head}      "results": [\n{results}\n      ]\n    }}'


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parse(path: Path) -> object:
    try:
        if path.stat().st_size > MAX_MEGABYTES * 10**6:
            raise InputError(f"{path} is larger than a baseline's limit of {MAX_MEGABYTES} MB.")
        # Given bytes, json reads UTF-8 and UTF-16, with a byte-order mark or without.
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except FileNotFoundError as error:
        raise InputError(f"There is no baseline at {path}. --update writes one.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not Unicode text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key '{repeated[0]}' is given twice")
    return dict(pairs)


def _explain(error: ValidationError) -> str:
    # A misspelt key is also a missing one, and the suggestion is the better message.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    *parents, key = first["loc"]
    place = ".".join(map(str, first["loc"]))
    if first["type"] != "extra_forbidden":
        return f"at {place}: {first['msg']}."
    owner: type[BaseModel] = Tolerances if parents else Baseline
    if parents[:1] == ["models"]:
        owner = Score if "results" in parents else Entry
    return f"at {place}: {_suggest(str(key), owner.model_fields, 'key')}"


def _suggest(name: str, known: Iterable[str], kind: str) -> str:
    try:
        return f"write the {kind} as '{names.match(name, known, kind)}'."
    except InputError as unknown:
        return str(unknown)
