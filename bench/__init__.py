"""A benchmark of adversarial robustness for ensembles of image classifiers.

The names in `__all__` are the whole public API. They load on first use, since torch is slow
to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from bench.errors import BenchError, InputError

if TYPE_CHECKING:
    from attacks.contract import Attack, Finding, Problem, Proposal
    from bench.api import evaluate, load_ensemble, run
    from bench.models.ensemble import Ensemble
    from bench.store.reading import report, results
    from defenses.defense import Defense, Precomputed
    from defenses.inputs import Batch, Epoch, EpochPlan, Task, TrainingSet
    from defenses.recipe import Recipe

__all__ = [
    "Attack",
    "Batch",
    "BenchError",
    "Defense",
    "Ensemble",
    "Epoch",
    "EpochPlan",
    "Finding",
    "InputError",
    "Precomputed",
    "Problem",
    "Proposal",
    "Recipe",
    "Task",
    "TrainingSet",
    "evaluate",
    "load_ensemble",
    "report",
    "results",
    "run",
]

# Searched in this order, from the quickest to import.
_HOMES = (
    "bench.store.reading",
    "defenses.inputs",
    "defenses.defense",
    "attacks.contract",
    "bench.api",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'bench' has no attribute '{name}'")
        from bench.plugins.files import refuse_shadowing

        refuse_shadowing()
        homes = (import_module(home) for home in _HOMES)
        return next(getattr(home, name) for home in homes if hasattr(home, name))

    def __dir__() -> list[str]:
        return __all__
