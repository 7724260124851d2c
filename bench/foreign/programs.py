"""Files that hold a whole model: TorchScript, `torch.export` and ONNX."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from bench.errors import InputError
from bench.models.hubs.pretrained import require
from bench.models.weight_files import ALLOW_CODE, archive_kind, diagnose

ONNX = "ONNX"
NEWEST_CONVERTIBLE_OPSET = 17


class Program(nn.Module):
    """Feeds any number of images to a program that may take only batches of one size."""

    def __init__(self, program: nn.Module, shape: Sequence[object], dtype: torch.dtype) -> None:
        """`shape` is that of the program's input, with anything but an int for a free size."""
        super().__init__()
        self.program, self.dtype = program, dtype
        self.batch = shape[0] if isinstance(shape[0], int) else None
        self.channels_come_last = shape[-1] in (1, 3) and shape[1] not in (1, 3)
        self.image = [side if isinstance(side, int) else None for side in shape[1:]]

    def forward(self, x: Tensor) -> Any:
        x = (x.permute(0, 2, 3, 1) if self.channels_come_last else x).to(self.dtype).contiguous()
        if any(side not in (None, n) for side, n in zip(self.image, x.shape[1:], strict=False)):
            raise RuntimeError(
                f"it was exported for images of shape {tuple(self.image)}. Give --image-size, "
                "and --resize to crop."
            )
        if self.batch in (None, len(x)):
            return self.program(x)
        assert self.batch
        filled = torch.cat([x, x[:1].expand(-len(x) % self.batch, *x.shape[1:])])
        answers = map(self.program, filled.split(self.batch))
        return tree_map(lambda *parts: torch.cat(parts)[: len(x)], *answers)


class OnnxRuntime(nn.Module):
    """An ONNX file as its own runtime runs it: on the CPU, and with no gradients."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    @cached_property
    def session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        return onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        inputs = {self.session.get_inputs()[0].name: x.detach().cpu().numpy()}
        outputs = [torch.as_tensor(output) for output in self.session.run(None, inputs)]
        return outputs[0] if len(outputs) == 1 else outputs


def program_kind(path: Path) -> str | None:
    """The name of the file's format, or None if it holds only weights."""
    if not path.is_file():
        return None
    return ONNX if path.suffix.lower() == ".onnx" else archive_kind(path)


def load_program(path: Path, kind: str, *, allow_code: bool) -> nn.Module:
    """A TorchScript or `torch.export` file, on the CPU."""
    if not allow_code:
        raise InputError(
            f"{path} is a {kind} program, and loading one can run any code. {ALLOW_CODE}."
        )
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            if kind == "TorchScript":
                script: nn.Module = torch.jit.load(file, map_location="cpu")
                return script
            from torch.export.passes import move_to_device_pass

            exported = move_to_device_pass(torch.export.load(file), "cpu")
        (name,) = exported.graph_signature.user_inputs
        example = next(node.meta["val"] for node in exported.graph.nodes if node.name == name)
        return Program(exported.module(), example.shape, example.dtype)
    except Exception as error:
        raise InputError(f"{path} is a {kind} program that torch cannot load: {error}") from error


def load_onnx(path: Path) -> tuple[Program, Program | None, bytes]:
    """Return the model in ONNX Runtime, its translation into torch if any, and its bytes."""
    require("onnx", "onnx", "onnxruntime", "onnx2torch")
    import onnx

    runtime = OnnxRuntime(path)
    try:
        graph = onnx.load(path)
        inputs = runtime.session.get_inputs()
    except Exception as error:
        cause = diagnose(path, error)
        cause = f"it is truncated, or not ONNX ({error})." if "truncated" in cause else cause
        raise InputError(f"{path} cannot be read: {cause}") from error
    precisions = {"float": torch.float32, "float16": torch.float16, "double": torch.float64}
    dtype = precisions.get(inputs[0].type.removeprefix("tensor(")[:-1]) if inputs else None
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or dtype is None:
        takes = ", ".join(f"{each.name}: {each.type} {each.shape}" for each in inputs)
        raise InputError(f"{path} must take one batch of images as floats, but it takes {takes}.")
    content, shape, translation = graph.SerializeToString(), inputs[0].shape, _translated(graph)
    translated = Program(translation, shape, dtype) if translation else None
    return Program(runtime, shape, dtype), translated, content


def _translated(graph: Any) -> nn.Module | None:
    import onnx
    import onnx2torch

    # onnx2torch refuses the attribute, which matters only to tensors with no entries.
    for node in graph.graph.node:
        for attribute in node.attribute:
            if attribute.name == "allowzero":
                attribute.i = 0
    for older in (False, True):
        try:
            if older:
                graph = onnx.version_converter.convert_version(graph, NEWEST_CONVERTIBLE_OPSET)
            with warnings.catch_warnings(action="ignore"):
                translation: nn.Module = onnx2torch.convert(graph)
        except Exception:
            continue
        return translation
    return None
