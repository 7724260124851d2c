"""Filling in the fields that release 0.1.0 did not store, from what it did."""

from typing import Any

ART = "adversarial-robustness-toolbox"
_THROUGH_ART = {"fgsm", "bim", "mim", "pgd", "spsa", "spsa-surrogate"}
_FOR_ENSEMBLES = {"mora", "mora-mt", "triage", "curve"}


def with_attack_traits(result: dict[str, Any]) -> dict[str, Any]:
    """That release knew these traits of its attacks by their names alone."""
    listed = result.get("broken_by") or [result["method"]]
    attacks = {name.removesuffix("-short").removesuffix("-reduced") for name in listed}
    through_art = any(name in _THROUGH_ART or name.startswith("art:") for name in attacks)
    traits = {
        "thorough": not attacks.isdisjoint({*_FOR_ENSEMBLES, "autoattack"}),
        "for_ensembles": not attacks.isdisjoint(_FOR_ENSEMBLES),
        "libraries": [ART] if through_art else [],
    }
    return traits | result
