"""`A+B`: one defense's training data with another's loss."""

from dataclasses import dataclass, replace

from torch import Tensor

from defenses.defense import HOOKS, Defense, overridden
from defenses.inputs import Batch, Task

# Both defenses have a say in these; every other hook belongs to one.
SHARED_HOOKS = {"tradeoff", "check", "depends_on_size", "transform"}
DATA_HOOKS = {"transform", "plan_epoch", "make_preprocessor"}


@dataclass(frozen=True)
class Combination(Defense):
    """It raises ValueError, with the reason, if the two cannot be combined."""

    data: Defense
    training: Defense

    def __post_init__(self) -> None:
        first, second = overridden(self.data), overridden(self.training)
        if "loss" in first:
            both = "both have a loss, and only one can be minimised"
            raise ValueError(both if "loss" in second else "the one with a loss must come second")
        if not first & DATA_HOOKS:
            raise ValueError("the first does nothing to the data")
        if not second - {"depends_on_size"}:
            raise ValueError("the second adds nothing to the first")
        if clash := (first & second) - SHARED_HOOKS:
            raise ValueError(f"both define `{min(clash)}`, and only one can")
        joint = self.data.joint or self.training.joint
        if joint and not self.data.joint and "plan_epoch" in first and self.data.depends_on_size():
            raise ValueError(
                "the first gives each member images of its own, and the second trains all "
                "members on one batch (for FDT, --set fdt.allocation=none gives them the same)"
            )
        object.__setattr__(self, "joint", joint)
        for hook in set(HOOKS) - SHARED_HOOKS:
            owner = self.data if hook in first else self.training
            object.__setattr__(self, hook, getattr(owner, hook))

    def check(self, task: Task) -> None:
        self.data.check(task)
        self.training.check(task)

    def depends_on_size(self) -> bool:
        return self.data.depends_on_size() or self.training.depends_on_size()

    def transform(self, batch: Batch) -> Tensor:
        return self.training.transform(replace(batch, x=self.data.transform(batch)))
