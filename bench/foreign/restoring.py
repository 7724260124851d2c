"""Giving the caller's modules back exactly as they came."""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from types import FunctionType, ModuleType

import torch
from torch import Tensor, nn

# Far enough for a list of lists in a helper object, and not for a whole program.
DEEPEST_SEARCH = 5

_exit_stack: ContextVar[ExitStack | None] = ContextVar("exit_stack", default=None)


@contextmanager
def restore_on_exit() -> Iterator[None]:
    """Restore every module that `snapshot` is given inside, however the work ends.

    Working on a copy would not do: it still calls the original through any closure or hook, and
    many modules cannot be copied.
    """
    with ExitStack() as stack:
        stack.callback(_exit_stack.reset, _exit_stack.set(stack))
        yield


def on_exit(undo: Callable[[], object]) -> None:
    """Register a function for `restore_on_exit`, which calls them in reverse order."""
    if (stack := _exit_stack.get()) is not None:
        stack.callback(undo)


def snapshot(model: nn.Module) -> None:
    """Save the modes, tensors and optimisers of a module and of all that it holds."""
    if _exit_stack.get() is None:
        return
    modules = reachable_modules(model)
    for tensor in tensors_of(modules):
        values, gradient = tensor.detach().to("cpu", copy=True), tensor.grad
        on_exit(partial(_restore, tensor, tensor.data, values, tensor.requires_grad, gradient))
        tensor.grad = None
    for module in modules:
        on_exit(partial(_reattach, module, _parts(module)))
        if hasattr(module, "training"):  # Frozen TorchScript has no mode.
            on_exit(partial(setattr, module, "training", module.training))
        for held in vars(module).values():
            if isinstance(held, torch.optim.Optimizer):
                on_exit(partial(held.load_state_dict, deepcopy(held.state_dict())))
    # Some layers, such as LoRA's, change their weights when they are told a mode.
    for module in reversed(modules):
        if type(module).train is not nn.Module.train:
            on_exit(partial(set_mode, module, getattr(module, "training", False)))


def set_mode(model: nn.Module, training: bool) -> None:
    with suppress(NotImplementedError):  # An exported program has only the one mode.
        model.train(training)


@contextmanager
def evaluating_all(model: nn.Module) -> Iterator[Collection[nn.Module]]:
    """Put in eval mode, for good, the modules that a model holds and any that it calls inside.

    A model may call a global variable, say, which no search from the model would find.
    """
    modules: dict[nn.Module, None] = {}

    def add(root: nn.Module) -> None:
        for module in reachable_modules(root):
            if module not in modules:
                set_mode(module, False)  # Its own `train` decides for its submodules.
                modules.update(dict.fromkeys(module.modules()))

    def before_call(module: nn.Module, _: object) -> None:
        if not torch.compiler.is_compiling() and module not in modules:
            snapshot(module)
            add(module)

    add(model)
    with nn.modules.module.register_module_forward_pre_hook(before_call):
        yield modules


def reachable_modules(model: nn.Module) -> list[nn.Module]:
    """List the submodules, and modules that are held in containers, closures or other objects."""
    found: dict[nn.Module, None] = {}
    seen: set[int] = set()

    def search(value: object, depth: int) -> None:
        if isinstance(value, nn.Module):
            new = [module for module in value.modules() if module not in found]
            found.update(dict.fromkeys(new))
            for module in new:
                search(vars(module), DEEPEST_SEARCH + 1)
        elif depth and id(value) not in seen and not isinstance(value, type | ModuleType | Tensor):
            seen.add(id(value))
            # A function also refers to every global variable of its file.
            held = value.__closure__ if isinstance(value, FunctionType) else gc.get_referents(value)
            for item in held or ():
                search(item, depth - 1)

    search(model, 0)
    return list(found)


def tensors_of(modules: Iterable[nn.Module]) -> list[Tensor]:
    """The parameters, buffers and tensor attributes that hold plain values."""
    parts = {id(part): part for module in modules for part in _parts(module).values()}
    return [
        part
        for part in parts.values()
        if isinstance(part, Tensor) and not (nn.parameter.is_lazy(part) or part.is_meta)
        if part.is_leaf and part.layout == torch.strided and not part.is_inference()
    ]


def _parts(module: nn.Module) -> dict[str, nn.Module | Tensor]:
    return {
        **{name: value for name, value in vars(module).items() if isinstance(value, Tensor)},
        **{name: child for name, child in module._modules.items() if child is not None},
        **dict(module.named_buffers(recurse=False, remove_duplicate=False)),
        **dict(module.named_parameters(recurse=False, remove_duplicate=False)),
    }


def _reattach(module: nn.Module, parts: dict[str, nn.Module | Tensor]) -> None:
    for name, part in parts.items():
        if getattr(module, name, None) is not part:
            setattr(module, name, part)


def _restore(
    tensor: Tensor, data: Tensor, values: Tensor, requires_grad: bool, gradient: Tensor | None
) -> None:
    if not data.cpu().equal(values):
        data.resize_(values.shape).copy_(values)
    tensor.grad = None
    tensor.data, tensor.grad = data, gradient
    tensor.requires_grad_(requires_grad)
