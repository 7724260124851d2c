"""Names as a paper prints them, and as the reader renames them. The terminal keeps typed names."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from reports.analysis.grouping import Scope, Series
from reports.analysis.selection import SelectionError
from reports.text import natural, one_line

TITLES = {
    **{name: name.upper() for name in ("adp", "gal", "dverge", "trs", "trades", "hat")},
    **{name: name.upper() for name in ("pgd-at", "n-fgsm", "svhn", "mnist")},
    **{f"fdt-{kind}": f"FDT-{kind}" for kind in ("random", "target", "hybrid", "released")},
    "vanilla": "Vanilla",
    "gaussian-noise": "Gaussian noise",
    "adp-at": "ADP+AT",
    "dverge-at": "DVERGE+AT",
    "igat": "iGAT",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "fashion-mnist": "Fashion-MNIST",
    "tiny-imagenet-200": "Tiny-ImageNet-200",
    "imagenet": "ImageNet",
}


def title_of(name: str) -> str:
    """Give a built-in defense, dataset or architecture its usual spelling. Others stay as typed."""
    if network := re.fullmatch(r"resnet(\d+)", name):
        return f"ResNet-{network[1]}"
    if re.fullmatch(r"wrn-\d+-\d+", name):
        return name.upper()
    return "+".join(TITLES.get(part, part) for part in name.split("+"))


def titled(text: str) -> str:
    """Apply `title_of` to each of the items that commas and brackets separate."""
    return "".join(map(title_of, re.split(r"(, | \(|\))", text)))


def give_titles(scopes: Sequence[Scope], renamed: Mapping[str, str]) -> None:
    """`renamed` is by a model's key, or by a defense, whose variants then follow."""
    series = [each for scope in scopes for each in scope.series]
    known = {name.lower() for each in series for name in (each.key, each.first.defense)}
    for old in (old for old in renamed if old.lower() not in known):
        keys = ", ".join(sorted({each.key for each in series}, key=natural)) or "none"
        raise SelectionError(f"There is no {old} to rename. The records have: {keys}.")
    for scope in scopes:
        scope.name, scope.shared = titled(scope.name), titled(scope.shared)
        names = [_title(each, {k.lower(): v for k, v in renamed.items()}) for each in scope.series]
        counts = Counter(name for name, _ in names)
        for each, (name, is_own) in zip(scope.series, names, strict=True):
            if counts[name] > 1 and is_own:
                raise SelectionError(f"Two models on {scope.name} would be called {name}.")
            if counts[name] == 1:  # A label such as TRADES may be another model's title already.
                each.title, each.is_renamed = name, is_own


def _title(series: Series, renamed: Mapping[str, str]) -> tuple[str, bool]:
    """The name, and whether it is the reader's."""
    defense = series.first.defense
    if series.key in renamed and series.key != defense.lower():
        return one_line(renamed[series.key]), True
    if defense.lower() in renamed:
        label, comma, rest = series.name.partition(", ")
        new = one_line(renamed[defense.lower()])
        if label == defense or series.key == defense.lower():
            return new + comma + titled(rest), True
    return titled(series.name), False
