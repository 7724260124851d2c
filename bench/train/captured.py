"""Whole training steps as CUDA graphs: augmentation, the loss, the optimiser and the average.

A graph repeats kernels on fixed buffers and runs no Python. So the numbers that change from step
to step reach it as tensors, and each batch size and `Batch.choose` answer has a graph of its own.
"""

import pickle
import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from attacks.capture import Graphs, Step
from bench.errors import first_line
from bench.train.batches import Draw, HostRows
from bench.train.loop import StepInputs, Trainer
from bench.train.self_check import Results, flattened, require_agreement, undone
from defenses.inputs import Choice, Epoch

# Of the step, the progress and the average's weight, as exact as Python's own numbers.
NUMBER_TYPES = (torch.int64, torch.float64, torch.float64)


class Graph:
    """One captured step, and the buffers that it reads."""

    def __init__(self, trainer: Trainer, graphs: Graphs, inputs: StepInputs) -> None:
        self.draws = [tensor.clone() for tensor in _draw_tensors(inputs)]
        self.numbers = [
            torch.empty((), dtype=kind, device=trainer.device).fill_(number)
            for number, kind in zip(_numbers(inputs), NUMBER_TYPES, strict=True)
        ]
        self.loss = torch.zeros((), device=trainer.device)
        self.choices: list[tuple[Choice, int]] = []
        self.checked = False

        def choose(choice: Choice) -> int:
            self.choices.append((choice, choice(inputs.epoch, int(inputs.step))))
            return self.choices[-1][1]

        step, progress, average_weight = self.numbers
        draw, other = Draw(*self.draws[:2]), Draw(*self.draws[2:])
        fixed = StepInputs(
            inputs.epoch, inputs.state, draw, other, step, progress, average_weight, choose
        )

        def whole_step() -> None:
            self.choices.clear()
            self.loss.copy_(trainer.plain_step(fixed).squeeze())
            trainer.optimizer.zero_grad()  # The gradients lie in memory that all graphs share.

        with _capturable(trainer.optimizer):
            self.replay: Step = graphs.capture(whole_step)

    def fits(self, inputs: StepInputs) -> bool:
        return self.draws[0].shape == inputs.draw.index.shape and all(
            choice(inputs.epoch, int(inputs.step)) == answer for choice, answer in self.choices
        )

    def __call__(self, inputs: StepInputs) -> Tensor:
        for buffer, tensor in zip(self.draws, _draw_tensors(inputs), strict=True):
            buffer.copy_(tensor)
        for buffer, number in zip(self.numbers, _numbers(inputs), strict=True):
            buffer.fill_(number)
        self.replay()
        return self.loss.clone()


def _numbers(inputs: StepInputs) -> tuple[float | Tensor, ...]:
    return inputs.step, inputs.progress, inputs.average_weight


def _draw_tensors(inputs: StepInputs) -> tuple[Tensor, ...]:
    return inputs.draw.index, inputs.draw.moves, inputs.other.index, inputs.other.moves


class CapturedSteps:
    """Takes a trainer's steps by graphs, or plainly from the moment that one cannot be trusted.

    The first step of each kind is plain, and is then captured. The second is plain too, and the
    graph must match it on those new inputs. All later ones are replayed.
    """

    def __init__(self, trainer: Trainer, log: Callable[[str], None], *, each_epoch: bool) -> None:
        """`each_epoch` captures anew in each epoch, for a step that may read `batch.epoch`."""
        self.trainer, self.log, self.each_epoch = trainer, log, each_epoch
        self.captured: list[Graph] = []
        self.state: dict[str, Tensor] = {}
        """The fixed buffers of `Batch.state`."""
        self.epoch: Epoch | None = None
        self.constants: object = None
        """The values that are part of the graphs, such as the learning rate."""
        self.failed = False

    def __call__(self, inputs: StepInputs) -> Tensor:
        if inputs.epoch is not self.epoch and not self.failed:
            with self._or_plain_steps():
                self._begin_epoch(inputs)
        if self.failed:
            return self.trainer.plain_step(inputs)
        graph = next((graph for graph in self.captured if graph.fits(inputs)), None)
        if graph and graph.checked:
            return graph(inputs)
        with _fastest_kernels():
            if graph:
                with self._or_plain_steps():
                    self._check(graph, inputs)
                return self.trainer.plain_step(inputs)
            # The plain step also makes the optimiser's moments, compiles, and picks the kernels.
            before = PythonState(self.trainer)
            loss = self.trainer.plain_step(inputs)
            with self._or_plain_steps():
                before.require_unchanged()
                with self._undone():
                    held = replace(inputs, state=self.state)
                    self.captured.append(Graph(self.trainer, self.graphs, held))
            return loss

    def _begin_epoch(self, inputs: StepInputs) -> None:
        self.epoch, number = inputs.epoch, inputs.epoch.number
        tables = self.trainer.images, *inputs.state.values()
        if any(isinstance(table, HostRows) for table in tables):
            raise ValueError("the images are too large to stay on the device.")
        constants = (
            self.trainer.config.recipe.lr_at(number),
            {name: (tensor.shape, tensor.dtype) for name, tensor in inputs.state.items()},
            number if self.each_epoch else None,
        )
        if constants != self.constants:
            self.constants, self.captured, self.graphs = constants, [], Graphs(self.trainer.device)
            self.state = {name: torch.empty_like(tensor) for name, tensor in inputs.state.items()}
        for name, tensor in inputs.state.items():
            self.state[name].copy_(tensor)

    def _check(self, graph: Graph, inputs: StepInputs) -> None:
        plain, replayed = (self._effects(step, inputs) for step in (self.trainer.plain_step, graph))
        require_agreement(plain, replayed, self.trainer.config.recipe.precision)
        graph.checked = True

    def _effects(self, step: Callable[[StepInputs], Tensor], inputs: StepInputs) -> Results:
        """The loss of a step, and the change that it would make to each group of tensors."""
        groups = _changing_tensors(self.trainer)
        before = flattened(groups)
        with self._undone():
            loss = flattened({"losses": [step(inputs)]})
            return loss | {name: now - before[name] for name, now in flattened(groups).items()}

    def _undone(self) -> AbstractContextManager[None]:
        return undone(chain(*_changing_tensors(self.trainer).values()), self.trainer.device)

    @contextmanager
    def _or_plain_steps(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed, self.captured, self.state = True, [], {}
            self.log(f"Training goes on without a CUDA graph, which failed: {first_line(error)}")


def _changing_tensors(trainer: Trainer) -> dict[str, list[Tensor]]:
    """Group the tensors that a step may write, so that each group's changes have one scale."""
    groups: dict[str, list[Tensor]] = defaultdict(list)
    groups["weights"] += trainer.trained.parameters()
    groups["averaged weights"] += trainer.average.means
    for buffer in trainer.trained.buffers():
        groups["running statistics" if buffer.is_floating_point() else "counters"].append(buffer)
    for moments in trainer.optimizer.state.values():
        for name, moment in moments.items():
            if moment is not None:
                groups[f"optimiser's values of {name}"].append(moment)
    return groups


class PythonState:
    """The host's generators and the modules' attributes, which a replay would never change."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        host = torch.get_rng_state().tolist() if trainer.device.type == "cuda" else None
        self.generators = pickle.dumps((random.getstate(), np.random.get_state(), host))  # noqa: NPY002
        self.attributes = {
            f"{path}.{name}": (value, value.detach() if isinstance(value, Tensor) else None)
            for path, module in trainer.trained.named_modules()
            for name, value in _attributes(module)
        }

    def require_unchanged(self) -> None:
        now = PythonState(self.trainer)
        if now.generators != self.generators:
            raise ValueError("the step draws random numbers on the host.")
        for name, (value, memory) in now.attributes.items():
            was, old = self.attributes.get(name, (None, None))
            # Assigning to a tensor's `data` keeps the object, and moves its memory.
            moved = memory is not None and not (old is not None and memory.is_set_to(old))
            if value is not was or moved:
                raise ValueError(f"the step assigns to {name}; change a buffer in place instead.")


def _attributes(module: nn.Module) -> Iterator[tuple[str, object]]:
    own = module.named_parameters(recurse=False), module.named_buffers(recurse=False)
    return chain(vars(module).items(), *own)


@contextmanager
def _capturable(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Mark the optimiser as capturable, and silence its warning about uncaptured steps."""
    (group,) = optimizer.param_groups
    group["capturable"] = True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            yield
    finally:
        group["capturable"] = False


@contextmanager
def _fastest_kernels() -> Iterator[None]:
    """cuDNN's benchmark mode times its kernels once for each shape, and keeps the fastest."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
