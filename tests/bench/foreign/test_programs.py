"""TorchScript, torch.export, ONNX and whole pickles score as the module that they came from."""

import pytest
import torch
from torch import nn

import bench
from tests.bench.models.support import Calling, by_hand, counts, digits, evaluate, network

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
# Programs are often exported for one size of batch, here one that does not divide ours.
EXAMPLE = (torch.zeros(7, 1, 8, 8),)


@pytest.mark.parametrize(
    "save",
    [
        lambda net, path: torch.jit.freeze(torch.jit.trace(net, EXAMPLE)).save(str(path)),
        lambda net, path: torch.export.save(torch.export.export(net, EXAMPLE), path),
        torch.save,
    ],
    ids=["TorchScript", "torch.export", "pickle"],
)
def test_a_format_that_can_run_code_loads_only_when_that_is_allowed(tmp_path, save):
    save(network(), file := tmp_path / "model.pt2")
    with pytest.raises(bench.InputError, match=r"can run any code.*--allow-code"):
        evaluate(file, tmp_path)
    frame = evaluate(file, tmp_path, allow_code=True)
    assert counts(frame) == by_hand(network())
    assert "--allow-code" in frame.command.iloc[0]


def export_onnx(model, path, example=EXAMPLE, dynamo=False):
    for library in ("onnx2torch", "onnxruntime", "onnxscript"):
        pytest.importorskip(library, reason="needs the onnx and dev extras")
    torch.onnx.export(model.eval(), example, path, dynamo=dynamo, verbose=False)
    return path


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_is_attacked_with_gradients(tmp_path, dynamo):
    model = Calling(lambda net, x: net(x.view(len(x), 64, 1, 1).mean((2, 3))))
    file = export_onnx(model, tmp_path / "model.onnx", dynamo=dynamo)
    assert counts(evaluate(file, tmp_path)) == by_hand(network())
    with pytest.raises(bench.InputError, match=r"exported for images of shape \(1, 4, 16\)"):
        evaluate(export_onnx(model, file, (torch.zeros(1, 1, 4, 16),)), tmp_path)
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(bench.InputError, match="truncated"):
        evaluate(file, tmp_path)


def test_onnx_with_channels_last_gets_its_images_so(tmp_path):
    model = Calling(lambda net, x: net(x.permute(0, 3, 1, 2)))
    file = export_onnx(model, tmp_path / "keras.onnx", (torch.zeros(1, 8, 8, 1),))
    assert counts(evaluate(file, tmp_path)) == by_hand(network())


def test_a_translation_that_answers_otherwise_than_the_file_is_not_scored(tmp_path, monkeypatch):
    file = export_onnx(network(), tmp_path / "model.onnx")
    monkeypatch.setattr("onnx2torch.convert", lambda graph: nn.Sequential(network(steps=2)))
    assert counts(evaluate(file, tmp_path, attack="clean")) == by_hand(network(), *digits())[:1]


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.models.hubs.pretrained.find_spec", lambda name: None)
    (file := tmp_path / "model.onnx").touch()
    for model, extra in [(file, "onnx"), ("timm:resnet18", "timm"), ("hf:org/name", "hf")]:
        with pytest.raises(bench.InputError, match=rf"pip install '.\[{extra}\]'"):
            evaluate(model, tmp_path)
