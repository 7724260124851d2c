"""A benchmark of adversarial robustness for ensembles of image classifiers.

The names in `__all__` are the whole public API. They load on first use, since torch is slow
to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from bench.errors import BenchError, InputError

if TYPE_CHECKING:
    from attacks.combiners import Combiner
    from attacks.contract import Attack, Finding, Problem, Proposal
    from bench.api import evaluate, frontier, load_ensemble, run, run_study
    from bench.models.ensemble import Ensemble
    from bench.store.reading import report, results
    from defenses.adp import Adp, AdpAt
    from defenses.defense import Defense, Precomputed, Tradeoff
    from defenses.dverge import Dverge, DvergeAt
    from defenses.fdt.variants import FdtHybrid, FdtRandom, FdtReleased, FdtTarget
    from defenses.gal import Gal
    from defenses.gradients import pgd
    from defenses.hat import Hat
    from defenses.igat import Igat
    from defenses.inputs import Batch, Epoch, EpochPlan, Task, TrainingSet
    from defenses.n_fgsm import NFgsm
    from defenses.pgd_at import PgdAt
    from defenses.prediction import Preprocessor
    from defenses.recipe import Recipe
    from defenses.trades import Trades
    from defenses.trs import Trs
    from defenses.vanilla import GaussianNoise, Vanilla

__all__ = [
    "Adp",
    "AdpAt",
    "Attack",
    "Batch",
    "BenchError",
    "Combiner",
    "Defense",
    "Dverge",
    "DvergeAt",
    "Ensemble",
    "Epoch",
    "EpochPlan",
    "FdtHybrid",
    "FdtRandom",
    "FdtReleased",
    "FdtTarget",
    "Finding",
    "Gal",
    "GaussianNoise",
    "Hat",
    "Igat",
    "InputError",
    "NFgsm",
    "PgdAt",
    "Precomputed",
    "Preprocessor",
    "Problem",
    "Proposal",
    "Recipe",
    "Task",
    "Tradeoff",
    "Trades",
    "TrainingSet",
    "Trs",
    "Vanilla",
    "evaluate",
    "frontier",
    "load_ensemble",
    "pgd",
    "report",
    "results",
    "run",
    "run_study",
]

# Searched in this order, from the quickest to import.
_HOMES = (
    "bench.store.reading",
    "defenses.inputs",
    "defenses.defense",
    "defenses.gradients",
    "defenses",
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
