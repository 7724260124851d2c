"""What identifies someone's module: what it holds, and what it computes.

Its outputs would not do, since their last bits differ between processors and thread counts.
The operations that lead to them do not, and nor do the constants that those take.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.jit._fuser import optimized_execution
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.devices.seeding import seeded
from bench.foreign.restoring import reachable_modules
from bench.plugins.files import is_users
from bench.plugins.identity import identify
from bench.store.cache import tensor_digest
from reports.records.sealed import digest

# torch's own bookkeeping, which every module has.
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"_parameters", "_buffers"}
# Far enough for a configuration, or an estimator in a pipeline; not for a trainer and its data.
_DEEPEST = 4


class Fingerprints:
    """Takes the digests of modules, and hashes each of their tensors only once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, str]] = {}

    def held(self, model: nn.Module) -> str:
        """Of its tensors, attributes and code: a trace shows no gradient, and not every branch."""
        return digest([self._attributes(module) for module in reachable_modules(model)])

    def computed(self, member: nn.Module, sample: Tensor) -> str:
        """Of each operation on some images, with every value that torch did not compute from them.

        That takes in frozen weights, a setting read from a file, and what NumPy hands back.
        """
        with seeded(0, sample.device):
            # Two models with hard decisions may agree on clean images, and seldom on noise.
            x = sample.clone()
            x[1::2] = (x[1::2] + torch.rand(x[1::2].shape).to(x.device)) / 2
            trace = _Trace(x, self._describe)
            with torch.no_grad(), optimized_execution(False), trace:
                member(x)
        return digest(trace.steps)

    def _attributes(self, module: nn.Module) -> object:
        own = {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING}
        return [self._describe(type(module)), self._describe(own)]

    def _describe(self, value: Any, depth: int = 0) -> object:
        """As JSON data."""
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Tensor | type | FunctionType):
            if id(value) not in self._known:
                self._known[id(value)] = value, _digest(value)
            return self._known[id(value)][1]
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            raw = np.frombuffer(value.tobytes(), np.uint8).copy()
            return tensor_digest({f"{value.dtype} {value.shape}": torch.from_numpy(raw)})
        if isinstance(value, torch.dtype | complex):
            return str(value)
        if depth < _DEEPEST and not callable(value):
            return [[str(key), self._describe(item, depth + 1)] for key, item in _items(value)]
        return None


def _items(value: Any) -> Iterator[tuple[object, object]]:
    if isinstance(value, Mapping):
        yield from ((key if isinstance(key, str | int) else "", v) for key, v in value.items())
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif isinstance(value, torch.ScriptObject):  # The packed weights of a quantised layer.
        with suppress(AttributeError, NotImplementedError, RuntimeError):
            yield "state", value.__getstate__()
    else:
        public = getattr(value, "__dict__", {}).items()
        yield from ((name, item) for name, item in public if not name.startswith("_"))


def _digest(value: Tensor | type | FunctionType) -> str:
    """A library's code counts only by its name, since a trace shows what it does."""
    if isinstance(value, Tensor):
        return tensor_digest({"": _dense(value)})
    file = getattr(sys.modules.get(value.__module__), "__file__", None)
    if file and not is_users(file):
        return value.__name__
    return identify(value, Path(file).parent if file else Path.cwd()).digest


def _dense(tensor: Tensor) -> Tensor:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return torch.empty(0)
    return tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()


class _Trace(TorchDispatchMode):
    """Sees every operation, in TorchScript too, and names each result by where it arose."""

    def __init__(self, x: Tensor, describe: Callable[[Any], object]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.describe = describe
        self.steps: list[object] = []
        # The tensors are kept so that their ids are not used again.
        self.results: dict[int, tuple[Tensor, object]] = {id(x): (x, "images")}

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        arguments = [
            self.results[id(value)][1] if id(value) in self.results else self.describe(value)
            for value in tree_leaves((args, kwargs))
        ]
        self.steps.append([str(func), arguments])
        result = func(*args, **(kwargs or {}))
        for position, value in enumerate(tree_leaves(result)):
            if isinstance(value, Tensor):
                self.results[id(value)] = value, [len(self.steps), position]
        return result
