"""What a CUDA graph does, on any device: a step's operations are recorded, and run again.

A replay runs none of the step's Python, and reads and writes the memory that the recording did.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
# On a GPU, these make the host wait: it needs a value, or the size of a result.
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default}
TO_THE_HOST = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__, torch.Tensor.cpu}


def waits_on_a_gpu(func, args):
    if func in INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if func is aten.lift_fresh.default:  # `torch.tensor([...])` is copied from the host.
        return args[0].ndim > 0
    return not WAITING_TAGS.isdisjoint(func.tags)


class Recording(TorchDispatchMode):
    def __init__(self, keep):
        super().__init__()
        self.keep, self.operations, self.waits = keep, [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if waits_on_a_gpu(func, args):
            self.waits.append(str(func))
        results = func(*args, **(kwargs or {}))
        if self.keep and not func.is_view and torch.Tag.inplace_view not in func.tags:
            # An alias keeps the memory and the shape that a tensor has now.
            seen = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, results))
            self.operations.append((func, *seen))
        return results

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, results in self.operations:
            if func.namespace == "profiler":
                continue
            fresh = func(*args, **kwargs)
            for old, new in zip(tree_leaves(results), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.copy_(new)


class _HostReads(TorchFunctionMode):
    """On a CPU these are no operations, so the dispatcher never sees them."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in TO_THE_HOST:
            self.waits.append(func.__name__)
        return func(*args, **(kwargs or {}))


@contextmanager
def recording(keep=True):
    """Gives a `Recording` of the block. To count `waits` alone, `keep=False` saves the memory."""
    with Recording(keep) as recorded, _HostReads(recorded.waits):
        yield recorded


class RecordedGraphs:
    """Takes the place of `attacks.capture.Graphs`, and counts its captures and replays."""

    def __init__(self, device=None):
        self.captures = self.replays = 0

    def capture(self, step):
        with recording() as recorded:
            step()
        if recorded.waits:
            raise RuntimeError(f"called a synchronizing operation: {recorded.waits[0]}")
        self.captures += 1

        def replay():
            self.replays += 1
            recorded.replay()

        return replay
