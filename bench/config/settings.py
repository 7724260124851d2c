"""Settings, from a class's defaults through the preset's and the dataset's to `--set`."""

import ast
import dataclasses
import hashlib
import inspect
import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from bench.config import names
from bench.errors import InputError
from reports.records import Settings

FRACTION = re.compile(r"\s*(\d+\.?\d*)\s*/\s*([1-9]\d*\.?\d*)\s*")
FILE_NAME = re.compile(r".+\.[A-Za-z]\w*")


def parse_value(text: str) -> Any:
    """Read a number, a fraction such as 8/255, or other JSON. Any other text stays text."""
    if fraction := FRACTION.fullmatch(text):
        return float(fraction[1]) / float(fraction[2])
    try:
        return json.loads(re.sub(r"^\.(?=\d)", "0.", text.strip()))
    except ValueError:
        return text.strip()


def as_json(instance: Any) -> Settings:
    """Return the settings, without any that was added after a release and has its default.

    It says so with `field(metadata={"added": True})`. Stored work then keeps its keys.
    """
    values = _all_as_json(instance)
    for field in dataclasses.fields(instance):
        if field.metadata.get("added") and getattr(instance, field.name) == field.default:
            del values[field.name]
    return values


def _all_as_json(instance: Any) -> Settings:
    try:
        values: Settings = json.loads(json.dumps(dataclasses.asdict(instance)))
    except TypeError as error:
        raise InputError(
            f"The settings of {type(instance).__name__} must be numbers, text or tuples: {error}"
        ) from error
    return values


def is_file_name(value: object) -> bool:
    return isinstance(value, str) and FILE_NAME.fullmatch(value) is not None


def file_digests(settings: Settings) -> Settings:
    """Hash each file that a setting names, since its content decides results and not its path."""
    paths = {key: Path(str(value)) for key, value in settings.items() if is_file_name(value)}
    return {
        key: hashlib.sha256(path.expanduser().read_bytes()).hexdigest()
        for key, path in paths.items()
        if path.expanduser().is_file()
    }


@dataclass(frozen=True)
class Resolved:
    values: dict[str, Any]
    changed: Settings
    """The settings that the user changed from the preset's, by their full keys."""


class SettingLayers:
    """Hands each class its settings, and records which of the user's settings were used."""

    def __init__(self, defaults: Sequence[Mapping[str, Any]], given: Mapping[str, Any]) -> None:
        self.defaults = defaults
        self.given = given
        self.used: set[str] = set()
        self.offered: list[str] = []

    def resolve(
        self,
        cls: type,
        scopes: Sequence[str],
        own: Mapping[str, Any] | None = None,
        parents: Mapping[str, type] | None = None,
        named_in_defaults: bool = True,
    ) -> Resolved:
        """Find a class's settings. `scopes` are the key prefixes that reach it, its name last.

        It inherits the preset's and the dataset's settings of its `parents`, given by name with
        the nearest last, except those that it declares anew.
        """
        fields = list(_adapters(cls))
        self.offered += [f"{scope}.{field}" for scope in reversed(scopes) for field in fields]
        preset = {
            field.name: field.default_factory()
            if callable(field.default_factory)
            else field.default
            for field in dataclasses.fields(cls)
            if field.init
        }
        presets = scopes if named_in_defaults else scopes[:-1]
        for layer in self.defaults:
            for scope, parent in (parents or {}).items():
                inherited = _reaching(layer, [scope], _shared_fields(cls, parent))
                preset |= {field: layer[key] for key, field in inherited}
            preset |= {field: layer[key] for key, field in _reaching(layer, presets, fields)}
        reaching = _reaching(self.given, scopes, fields)
        self.used.update(key for key, _ in reaching)
        chosen = {**(own or {}), **{field: self.given[key] for key, field in reaching}}

        name = scopes[-1]
        values = {f: _validate(cls, name, f, value) for f, value in (preset | chosen).items()}
        try:
            stored = _all_as_json(cls(**values))
        except ValueError as error:
            raise InputError(f"The settings of {name} do not fit: {error}.") from error
        changed = {
            f"{name}.{field}": stored[field]
            for field in sorted(chosen)
            if preset[field] is dataclasses.MISSING
            or values[field] != _validate(cls, name, field, preset[field])
        }
        return Resolved(values, changed)

    def refuse_unused(self) -> None:
        for key in self.given.keys() - self.used:
            scope, _, field = key.rpartition(".")
            scopes = list(dict.fromkeys(offer.rpartition(".")[0] for offer in self.offered))
            if not scope:
                full = [offer for offer in self.offered if names.find(field, offer.split(".")[-1:])]
                example = full[0] if full else "pgd.steps"
                raise InputError(f"Say whose setting '{key}' is, as in {example}.")
            scope = names.match(scope, scopes, "defense or attack of this run in --set:")
            own = dict.fromkeys(offer for offer in self.offered if offer.startswith(f"{scope}."))
            names.match(key, own, "setting")


def _reaching(
    layer: Mapping[str, Any], scopes: Sequence[str], fields: Sequence[str]
) -> list[tuple[str, str]]:
    return [
        (key, field)
        for scope in scopes
        for key in layer
        if names.fold(key.rpartition(".")[0]) == names.fold(scope)
        and (field := names.find(key.rpartition(".")[2], fields))
    ]


def _shared_fields(cls: type, parent: type) -> list[str]:
    theirs = dataclasses.fields(parent)
    return [field.name for field in dataclasses.fields(cls) if field.init and field in theirs]


@cache
def _hints(cls: type) -> dict[str, Any]:
    return get_type_hints(cls, include_extras=True)


@cache
def _adapters(cls: type) -> dict[str, TypeAdapter[Any]]:
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    fields = [field.name for field in dataclasses.fields(cls) if field.init]
    return {field: TypeAdapter(_hints(cls)[field], config=config) for field in fields}


def _validate(cls: type, name: str, field: str, value: Any) -> Any:
    if value is dataclasses.MISSING:
        raise InputError(f"{name}.{field} has no default: give it with --set {name}.{field}=...")
    hint = _hints(cls)[field]
    parsed = parse_value(value) if isinstance(value, str) and hint is not str else value
    if get_origin(getattr(hint, "__origin__", hint)) is tuple or get_origin(hint) is tuple:
        if isinstance(parsed, str):
            parsed = [parse_value(part) for part in parsed.split(",") if part]
        elif not isinstance(parsed, list | tuple):
            parsed = [parsed]
    try:
        return _adapters(cls)[field].validate_python(parsed)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Input ")
        raise InputError(f"{name}.{field} cannot be '{value}': it {reason}.") from error


def descriptions(cls: type) -> dict[str, str]:
    """Return the docstring under each field, inherited fields included."""
    found = {}
    for base in reversed(cls.__mro__):
        try:
            definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
        except (OSError, TypeError):
            continue
        for pair in pairwise(getattr(definition, "body", [])):
            match pair:
                case ast.AnnAssign(target=ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                    found[field] = " ".join(text.split())
    return found
