"""A random search that asks for outputs alone, after Square (Andriushchenko et al., 2020)."""

import math
from dataclasses import replace

import torch

from attacks import streams
from attacks.search import Search, Trials
from attacks.threat import per_image

_STRIPED_SHARE = 0.15
_WIDEST = 0.7  # of the image's shorter side


class SquareSearch(Search):
    """Each query changes one random square of the best image so far."""

    def step(self, trials: Trials, *, last: bool = False) -> Trials:
        trials = super().step(trials, last=True)
        keys, (_, channels, height, width) = (
            streams.substream(trials.key, trials.step),
            trials.x.shape,
        )
        size, top, left, striped = map(per_image, streams.uniform(keys, (4,)).T.contiguous())
        side = (size * math.log(_WIDEST * min(height, width) + 1)).exp().floor()
        rows, columns = (torch.arange(count, device=keys.device) for count in (height, width))
        down = rows[:, None] - (top * (height - side + 1)).floor()
        across = columns - (left * (width - side + 1)).floor()
        inside = (down >= 0) & (down < side) & (across >= 0) & (across < side)
        signs = streams.signs(streams.substream(keys, 4), (channels, 1, width))
        pattern = inside * signs.where(striped < _STRIPED_SHARE, signs[..., :1])
        # The square's share of the budget, doubled so that it can reverse what is there.
        threat, share = self.problem.threat, side.square() / (height * width)
        length = 2 * threat.eps * share ** (1 / max(2, threat.order))
        return replace(trials, current=threat.step(trials.best, pattern, length, trials.x))
