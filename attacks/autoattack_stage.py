"""One stage of `pyautoattack`, with its side effects undone and its checks recorded."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

import pyautoattack
import torch
from pyautoattack import checks
from torch import Tensor
from torch.nn import functional as F

from attacks.contract import Finding
from attacks.findings import RANDOMISED, ZERO_GRADIENTS, masking
from attacks.survivors import Survivors

_L1_RESTARTS, _L1_TARGETS = 5, 5
_CHECKS = {
    "randomized defense": RANDOMISED,
    "zero gradient": ZERO_GRADIENTS,
    "probability distribution": masking(
        "probability-outputs",
        "AutoAttack found that the model returns probabilities, which weakens its losses.",
    ),
    "dynamic defense": Finding(
        "dynamic-defense",
        "AutoAttack found that the model computes gradients while it predicts. "
        "Standard attacks often overrate defenses that optimise at test time.",
        "Write an attack that goes through or around that optimisation.",
    ),
}


def run_stage(
    stage: str,
    survivors: Survivors,
    rows: Tensor,
    *,
    steps: int = 1,
    targets: int = 1,
    queries: int = 1,
) -> tuple[Tensor, list[Finding]]:
    """Attack the images at `rows`."""
    problem = survivors.problem
    model, x, y = problem.model, problem.x[rows].contiguous(), problem.y[rows].long()
    height, width = x.shape[2:]
    tiled = stage == "square" and problem.norm != "linf"
    down, across = _padding(height, width) if tiled else (0, 0)

    def scores(images: Tensor) -> Tensor:
        return survivors.deciding_scores(images[..., :height, :width])

    suite = pyautoattack.AutoAttack(
        scores,
        attacks=[stage],
        version="custom",
        device=x.device,
        eps=problem.eps,
        norm=problem.norm.capitalize(),
        seed=problem.seeds[0],
    )
    sparse = problem.norm == "l1"  # The standard suite has other settings for it.
    # APGD derives its schedule from the iterations when it is made.
    for name in ("apgd", "apgd_targeted"):
        apgd = type(getattr(suite, name))(
            scores,
            n_iter=steps,
            n_restarts=_L1_RESTARTS if sparse and name == "apgd" else 1,
            use_largereps=sparse,
            norm=suite.norm,
            eps=problem.eps,
            device=x.device,
            logger=suite.logger,
        )
        setattr(suite, name, apgd)
    suite.fab.n_iter = steps
    suite.square.n_queries = queries
    # More targets than wrong classes crash it, but only once an image survives that long.
    targets = min(targets, model.classes - 1)
    suite.fab.n_target_classes = targets
    suite.apgd_targeted.n_target_classes = min(targets, _L1_TARGETS) if sparse else targets
    with _contained(suite.logger, x.device) as records:
        padded = F.pad(x, (0, across, 0, down))
        images, _ = suite.run_standard_evaluation(padded, y, batch_size=len(x))
    findings = [_finding(record.getMessage()) for record in records]
    return problem.threat.project(images[..., :height, :width], x), findings


def _padding(height: int, width: int) -> tuple[int, int]:
    """Rows and columns to add where Square's first tiles would overhang and crash."""
    tile = height // 5
    offset = (height - 5 * tile) // 2
    if tile == 1 or (tile and min(height % tile, width % tile) >= offset):
        return 0, 0
    return -height % 5, 0


def _finding(message: str) -> Finding:
    known = (finding for phrase, finding in _CHECKS.items() if phrase in message)
    advice = "See flags_doc.md in AutoAttack's repository."
    return next(known, Finding("autoattack-check", f"AutoAttack warns: {message}", advice))


@contextmanager
def _contained(logger: logging.Logger, device: torch.device) -> Iterator[list[logging.LogRecord]]:
    """Collect the library's warnings, and restore the generators and tracer that it resets."""
    handler = BufferingHandler(capacity=sys.maxsize)
    tracer, level, propagate = sys.gettrace(), logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    # It never clears these counts, so one dynamic model would accuse every later one.
    checks.funcs.update(dict.fromkeys(checks.funcs, 0))
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield handler.buffer
    finally:
        sys.settrace(tracer)
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
