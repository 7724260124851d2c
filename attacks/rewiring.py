"""Running a member with its masked gradients repaired. Only the backward pass changes."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from attacks.combiners import log_mean_softmax
from attacks.links import Link, Source, find_link
from attacks.stand_ins import Network, uncompiled, with_gradient_of

_IMAGE = "image"
_SOURCES_OF_EACH_SIZE = 24
_UNWATCHED = ("__get__", "__set__", "register_hook")


class Rewiring:
    """The repairs that one member needs, found by watching it classify a few images.

    A tensor's place is the operation that makes or first takes it, its shape, and how often
    these have occurred together. Places therefore hold for a batch of any size.
    """

    def __init__(self, member: Network, sample: Tensor, classes: int, draws: int = 1) -> None:
        self.member, self.classes = member, classes
        self.links: dict[Hashable, Link] = {}
        self.inner: list[Hashable] = []
        """The places where class scores first appear, as after a last linear layer."""
        self.hides_scores = False
        """Whether the outputs are more than a shift of those scores, as a one-hot row is."""
        try:
            for _ in range(draws):
                logits, inner = self._run(leaf := sample.detach().requires_grad_(), learning=True)
            if ends := [each for each in (logits, *inner) if each.requires_grad]:
                torch.autograd.grad(ends, leaf, ends, allow_unused=True)  # It must not fail later.
            unchanged = draws > 1 or _alike(logits, member(sample))
        except torch.OutOfMemoryError:
            raise
        except Exception:  # The member is scored as it is, and queries can still attack it.
            unchanged = False
        if not unchanged:
            self.links, self.inner = {}, []
        elif self.inner:
            self.hides_scores = len(inner) > 1 or not _alike(logits, inner[0])

    def outputs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, _ = self._run(x)
        return logits, logits[None]

    def inner_scores(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, inner = self._run(x)
        return logits, torch.stack(inner or [logits])

    def pooled_scores(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, inner = self.inner_scores(x)
        return logits, inner if len(inner) == 1 else log_mean_softmax(inner)[None]

    @torch.enable_grad()
    def _run(self, x: Tensor, *, learning: bool = False) -> tuple[Tensor, list[Tensor]]:
        watch = _WatchedPass(self, x if x.requires_grad else x.detach().requires_grad_(), learning)
        with uncompiled(), watch:
            logits = self.member(watch.kept[_IMAGE].clone())
        logits = watch.repaired(logits, "output")
        if learning:
            decided = logits.argmax(-1)
            agreement = {p: watch.kept[p].flatten(1).argmax(-1) == decided for p in watch.scores}
            self.inner = [place for place, same in agreement.items() if same.float().mean() >= 0.5]
        return logits, [watch.kept.get(place, logits).flatten(1).float() for place in self.inner]


class _WatchedPass(TorchFunctionMode):
    """Sees each operation of one pass, and hands it repaired tensors."""

    def __init__(self, rewiring: Rewiring, x: Tensor, learning: bool) -> None:
        super().__init__()
        self.rewiring, self.learning, self.images = rewiring, learning, len(x)
        self.wanted = {*rewiring.inner, *(link.source for link in rewiring.links.values())}
        self.kept: dict[Hashable, Tensor] = {_IMAGE: x}
        self.scores: list[Hashable] = []
        self.sources = defaultdict[int, deque[Source]](lambda: deque(maxlen=_SOURCES_OF_EACH_SIZE))
        self.counts = Counter[Hashable]()
        # By id, each with the tensor itself, which keeps its id from being used again.
        self.seen: dict[int, tuple[Tensor, int]] = {}
        self.replaced: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, given = getattr(func, "__name__", ""), (args, kwargs or {})
        if name in _UNWATCHED:
            return func(*args, **given[1])
        # A loop over the images would fill a tensor bit by bit.
        one_image = name.endswith("item__") and isinstance(args[1], int)
        with torch.inference_mode(False):  # It enables gradients, also within `no_grad`.
            repair = self._latest if one_image else lambda tensor: self.repaired(tensor, name)
            args, kwargs = tree_map_only(Tensor, repair, given)
            try:
                result = func(*args, **kwargs)
            except (RuntimeError, TypeError):  # It refuses a gradient, as NumPy does.
                args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
                result = func(*args, **kwargs)
            for tensor in tree_leaves(result):
                if self._is_batch(tensor):
                    self._note(tensor, self._place(f"from {name}", tensor), args)
        return result

    def repaired(self, tensor: Tensor, taker: str) -> Tensor:
        tensor = self._latest(tensor)
        if tensor.is_inference():  # Autograd cannot save such a tensor.
            self.replaced[id(tensor)] = tensor, tensor.clone()
            tensor = self._latest(tensor)
        if not self._is_batch(tensor) or self.seen.get(id(tensor), (0, -1))[1] == tensor._version:
            return tensor
        place, links = self._place(taker, tensor), self.rewiring.links
        if self.learning and place not in links:
            image = self.kept[_IMAGE]
            first = [Source(_IMAGE, image)] if image.numel() == tensor.numel() else []
            if found := find_link(tensor, [*first, *self.sources[tensor.numel()]], (_IMAGE, image)):
                links[place] = found
        if (link := links.get(place)) and link.source in self.kept:
            masked, stand_in = tensor, link.stand_in(self.kept[link.source])
            tensor = with_gradient_of(stand_in.reshape(masked.shape), masked)
            self.replaced[id(masked)] = masked, tensor
            if self.learning:
                self._forget(masked)
            self._note(tensor, place, (masked,))
        self.seen[id(tensor)] = tensor, tensor._version
        return tensor

    def _note(self, tensor: Tensor, place: Hashable, arguments: Any) -> None:
        if not tensor.requires_grad:
            return
        if self.learning or place in self.wanted:
            self.kept[place] = tensor.clone()  # The member may change the tensor in place.
        if self.learning:
            self.sources[tensor.numel()].append(Source(place, tensor))
            inputs = (each for each in tree_leaves(arguments) if self._is_batch(each))
            if self._holds_scores(tensor) and not any(map(self._holds_scores, inputs)):
                self.scores.append(place)

    def _forget(self, masked: Tensor) -> None:
        """A tensor whose gradient is masked cannot repair another."""
        sources = self.sources[masked.numel()]
        for source in [each for each in sources if each.edge.node is masked.grad_fn]:
            sources.remove(source)

    def _latest(self, tensor: Tensor) -> Tensor:
        while id(tensor) in self.replaced:
            tensor = self.replaced[id(tensor)][1]
        return tensor

    def _place(self, operation: str, tensor: Tensor) -> Hashable:
        self.counts[kind := (operation, tensor.shape[1:])] += 1
        return kind, self.counts[kind]

    def _is_batch(self, value: object) -> bool:
        if not isinstance(value, Tensor) or isinstance(value, nn.Parameter):
            return False
        return value.is_floating_point() and value.ndim > 1 and len(value) == self.images

    def _holds_scores(self, tensor: Tensor) -> bool:
        return tensor.numel() == self.images * self.rewiring.classes


def _alike(first: Tensor, second: Tensor) -> bool:
    first, second = (logits.detach().float().softmax(-1) for logits in (first, second))
    return torch.allclose(first, second, rtol=0.01, atol=1e-6)
