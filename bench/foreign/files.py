"""Someone's model from a file: a whole program, a pickled module or weights alone."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torch import nn

from bench.errors import InputError
from bench.foreign import programs
from bench.foreign.classifier import agree
from bench.foreign.loading import UNNORMALISED, Loaded, Loading
from bench.foreign.modules import from_modules, prepare
from bench.foreign.recognition import confirm_architecture
from bench.models.checkpoints import Checkpoint
from bench.models.ensemble import Member
from bench.models.layouts import noted_normalisation
from bench.models.weight_files import read_file, split_key


def from_file(path: Path, loading: Loading) -> Loaded:
    file, key = split_key(path)
    if (kind := programs.program_kind(file)) == programs.ONNX:
        return _from_onnx(file, loading)
    if kind:
        program = programs.load_program(file, kind, allow_code=loading.allow_code)
        code = hashlib.sha256(file.read_bytes()).hexdigest()
        return replace(from_modules(program, str(file), loading), arch=kind, code=code)
    content = read_file(file, allow_code=loading.allow_code)
    if isinstance(content, dict) and isinstance(content.get(key or "model"), nn.Module):
        content = content[key or "model"]
    if isinstance(content, nn.Module):
        return from_modules(content, str(file), loading)
    return _from_weights(content, path, loading)


def _from_weights(content: object, path: Path, loading: Loading) -> Loaded:
    shape = loading.facts.shape
    found = Checkpoint.fit(content, path, loading.arch, shape, loading.classes, any_classes=True)
    normalised = "normalizer.mean" in found.states[0]
    if normalised:
        loading.refuse_normalisation(str(path))
    elif not loading.normalizer() and (noted := noted_normalisation(content, shape[0])):
        loading = replace(loading, mean=noted[0], std=noted[1])
    members: list[Member] = []
    for state in found.states:
        member = found.arch.member(
            shape, found.classes, loading.mean, loading.std, loading.relu_slope
        )
        member.load_state_dict(member.state_dict() | state)
        members.append(member.eval())
    origin, flags = found.arch.origin, found.flags
    if loading.arch is None:
        confirm_architecture(members[0], found.states[0], loading.sample, origin.name, path)
    adapted = [prepare(each.model, each.normalizer, str(path), loading) for each in members]
    if not origin.builtin:
        return Loaded([*adapted], origin.name, adapted[0].classes, origin.source, flags=flags)
    if not (normalised or loading.mean or loading.std):
        flags = [*flags, UNNORMALISED]
    # Our own networks are tuned for attacks by tracing, which a step of the user's would break.
    scored: list[nn.Module] = [*adapted] if loading.straight_through else [*members]
    return Loaded(scored, origin.name, found.classes, opaque=False, flags=flags)


def _from_onnx(path: Path, loading: Loading) -> Loaded:
    """Use the translation into torch, which has gradients, if it answers as the file does."""
    runtime, translation, content = programs.load_onnx(path)
    member = prepare(runtime, loading.normalizer(), str(path), loading)
    if translation:
        with suppress(InputError):
            translated = prepare(translation, loading.normalizer(), str(path), loading)
            member = translated if agree(member, translated, loading.sample) else member
    code = [hashlib.sha256(content).hexdigest(), loading.mean, loading.std, member.model is runtime]
    return Loaded([member], programs.ONNX, member.classes, [code, member.part], opaque=False)
