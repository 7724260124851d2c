"""The path from a request to records, which the command line and the API share."""

from collections.abc import Sequence

from rich.console import Console

from bench.config.presets import Preset, find_preset
from bench.config.request import EvalRequest, Placement, TrainRequest
from bench.devices.choice import CPU
from bench.errors import exits_as_errors
from bench.measure.evaluation import Evaluation
from bench.plan.given import plan_given
from bench.plan.trained import plan_training
from bench.running.execute import FORCE_REDOES, Outcome, choose_launcher, execute
from bench.running.progress import Reporter
from bench.running.slurm import Slurm
from bench.store.cache import Store
from bench.train.train_unit import TrainUnit


class Pipeline:
    def __init__(self, placement: Placement, console: Console) -> None:
        self.placement = placement
        self.reporter = Reporter(console)
        self.launcher = choose_launcher(placement, self.reporter.say)
        self.store = Store(placement.out.expanduser(), self.reporter.say)

    def choose_preset(self, name: str | None) -> Preset:
        """Say which preset applies; this is the first line that a command prints."""
        gpu = self.launcher.device.type == "cuda"
        preset = find_preset(name or ("paper" if gpu else "quick"))
        why = "" if name else f" (the default on a {'GPU' if gpu else 'CPU'})"
        self.reporter.say(f"Preset {preset.name}{why}; {self.launcher.describe()}")
        return preset

    def plan(
        self, request: TrainRequest | EvalRequest, preset: Preset | None = None
    ) -> list[Evaluation]:
        device = CPU if isinstance(self.launcher, Slurm) else self.launcher.device
        with exits_as_errors():
            preset = preset or self.choose_preset(request.preset)
            if isinstance(request, EvalRequest):
                return plan_given(request, preset, self.store, device)
            need_data, root = not self.placement.dry_run, self.store.layout.root
            return plan_training(request, preset, need_data=need_data, store=root, device=device)

    def execute(self, plan: Sequence[Evaluation]) -> Outcome:
        force = self.placement.force
        outcome = execute(plan, self.store, self.launcher, self.reporter, force=force)
        for spec in (evaluation.spec for evaluation in plan):
            model = outcome.records.models.get(spec.id)
            asked = any(isinstance(u, TrainUnit) and u.monitor for u in spec.weights.needs)
            if asked and model and model.training and not model.training.monitored:
                self.reporter.say(f"{spec.title} was trained unmonitored. {FORCE_REDOES}")
        return outcome
