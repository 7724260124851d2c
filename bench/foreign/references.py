"""Finding the models that a user names, and what they expect of the data."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from torch import nn

from bench.config.request import EvalRequest
from bench.data import DataSource, ModelInput, named
from bench.errors import InputError
from bench.foreign import programs, zoo
from bench.models.architecture import Architecture
from bench.models.checkpoints import Checkpoint
from bench.models.hubs import find_pretrained, is_pretrained
from bench.models.hubs.pretrained import Pretrained
from bench.models.weight_files import find_states, read_file, split_key
from bench.plugins import files as plugin_files

Reference = str | Pretrained | nn.Module


def locate(model: str | nn.Module, *, allow_code: bool) -> Reference:
    """Make a model's name absolute, so that a process in another folder finds it."""
    if isinstance(model, nn.Module):
        return model
    if is_pretrained(model):
        return find_pretrained(model, allow_code=allow_code)
    if model.lower().startswith(zoo.PREFIX):
        return zoo.PREFIX + model[len(zoo.PREFIX) :]
    if located := plugin_files.split_reference(model):
        return f"{located[0]}:{located[1]}"
    return str(Path(model).expanduser().resolve())


def describe_reference(reference: Reference) -> str:
    if isinstance(reference, nn.Module):
        return type(reference).__name__
    return reference.name if isinstance(reference, Pretrained) else reference


def expected_input(
    references: Sequence[Reference], request: EvalRequest, arch: Architecture | None
) -> ModelInput | None:
    """The size and the classes that the models state, if any of them does."""
    stated = {describe_reference(each): _stated_input(each, request, arch) for each in references}
    inputs = {name: each for name, each in stated.items() if each}
    resized = request.image_size or request.resize
    if not inputs:
        return None
    if not resized and len({each.resizing for each in inputs.values()}) > 1:
        raise InputError(
            f"{' and '.join(inputs)} resize their images differently, and the members of an "
            "ensemble all see the same ones. Say how with --resize and --image-size."
        )
    with_names = [each for each in inputs.values() if each.class_names]
    if len({(each.outputs, each.channels) for each in inputs.values()}) > 1 or any(
        each.class_names != with_names[0].class_names for each in with_names
    ):
        raise InputError(f"{' and '.join(inputs)} do not have the same classes in the same order.")
    return next(iter(with_names or inputs.values()))


def _stated_input(
    reference: Reference, request: EvalRequest, arch: Architecture | None
) -> ModelInput | None:
    if not isinstance(reference, str):
        return reference.expects if isinstance(reference, Pretrained) else None
    if reference.startswith(zoo.PREFIX):
        source = DataSource(request.dataset, request.data_dir)
        if isinstance(source.dataset, str) and named.locate(source).name == zoo.IMAGENET:
            return zoo.imagenet_input(reference.removeprefix(zoo.PREFIX), request.norm)
        return None
    file, _ = split_key(Path(reference))
    if not (arch and arch.pretrained) or file.suffix == ".py" or programs.program_kind(file):
        return None
    content = read_file(file, allow_code=request.allow_code)
    # `bench run` saves this layout, and fine-tunes on the data's own pixels.
    keys = (key for state in find_states(content, file).values() for key in state)
    if any(key.endswith("normalizer.mean") for key in keys):
        return None
    transform, channels = arch.pretrained.transform, len(arch.pretrained.normalisation[0])
    shape = (channels, *transform.size)
    outputs = Checkpoint.fit(content, Path(reference), arch, shape, 2, any_classes=True).classes
    with suppress(InputError):  # A backbone has no classes.
        if (own := arch.pretrained.expects).outputs == outputs:
            return own
    return ModelInput(outputs, (), transform, channels)
