"""A defense or an attack with its settings, in a form that any process can build."""

import dataclasses
import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from attacks.builtin import ATTACKS
from attacks.contract import Attack
from bench.config import names
from bench.config.settings import SettingLayers, as_json, file_digests
from bench.devices.provenance import library_version
from bench.errors import InputError
from bench.plugins.registry import Origin, Registry, observed
from bench.plugins.snapshot import take_snapshot
from defenses import DEFENSES
from defenses.combination import Combination
from defenses.defense import Defense
from reports.records import Settings

Kind = TypeVar("Kind", Defense, Attack)

ART_PREFIX = "art:"
PAIR = re.compile(r"(.+?\.py:\w+|[\w-]+) *\+ *([^+].*)")
REGISTRIES: dict[type, Registry] = {
    Defense: Registry("defense", "fdt_bench.defenses", DEFENSES),
    Attack: Registry("attack", "fdt_bench.attacks", ATTACKS),
}


@dataclass(frozen=True)
class Method(Generic[Kind]):
    contract: type[Kind]
    origin: Origin
    values: dict[str, Any]
    changed: Settings
    files: Settings
    """The digest of each file that a setting names."""

    @property
    def name(self) -> str:
        return self.origin.name

    def build(self) -> Kind:
        built: Kind = load_class(self.contract, self.origin)(**self.values)
        return built

    @property
    def parts(self) -> Sequence["Method[Kind]"]:
        return [self]

    @property
    def settings(self) -> Settings:
        return as_json(self.build())

    @property
    def citations(self) -> list[str]:
        citation = self.build().citation
        return [citation] if citation else []

    @property
    def identity(self) -> dict[str, object]:
        """The name, settings and code of the method, which decide its results."""
        return {"name": self.name, "settings": self.settings | self.files, **self.code}

    @property
    def code(self) -> dict[str, object]:
        built = self.build()
        libraries = getattr(built, "libraries", ())
        return {
            "version": built.version,
            "source": self.origin.source,
            "libraries": {library: library_version(library) for library in libraries},
        }


@dataclass(frozen=True)
class Pair(Method[Defense]):
    """`A+B`. Its settings are those of both, each under its own defense's name."""

    data: Method[Defense]
    training: Method[Defense]

    @classmethod
    def of(cls, data: Method[Defense], training: Method[Defense]) -> "Pair":
        both = [data.origin, training.origin]
        plugins = [origin for origin in both if not origin.builtin]
        origin = dataclasses.replace(
            (plugins or both)[-1],
            name="+".join(origin.name for origin in both),
            cli_name="+".join(origin.cli_name for origin in both),
            inputs=data.origin.inputs | training.origin.inputs,
        )
        if plugins:
            classes = [load_class(Defense, each) for each in both]
            origin = observed(origin, [classes, [each.source for each in both]])
        files = _scoped(data.name, data.files) | _scoped(training.name, training.files)
        pair = cls(Defense, origin, {}, data.changed | training.changed, files, data, training)
        try:
            pair.build()
        except ValueError as error:
            raise InputError(f"{origin.name} cannot be combined: {error}.") from error
        return pair

    def build(self) -> Defense:
        return Combination(self.data.build(), self.training.build())

    @property
    def parts(self) -> Sequence[Method[Defense]]:
        return [self.data, self.training]

    @property
    def settings(self) -> Settings:
        data, training = (_scoped(part.name, part.settings) for part in self.parts)
        return data | training

    @property
    def citations(self) -> list[str]:
        return self.data.citations + self.training.citations

    @property
    def code(self) -> dict[str, object]:
        revision = {} if self.origin.builtin else {"source": self.origin.source}
        return {"parts": [part.code for part in self.parts], **revision}


def _scoped(name: str, settings: Settings) -> Settings:
    return {f"{name}.{key}": value for key, value in settings.items()}


def split_pair(reference: str) -> list[str]:
    """Split `A+B` into its sides. A file's path may hold a plus, and is then left whole."""
    file, _, name = reference.rpartition(":")
    if name.isidentifier() and Path(file).expanduser().is_file():
        return [reference]
    sides = PAIR.fullmatch(reference)
    return list(sides.groups()) if sides else [reference]


def resolve_defense(
    reference: Any, layers: SettingLayers, also: Sequence[str] = ()
) -> Method[Defense]:
    """Resolve one defense, or the pair `A+B`."""
    sides = split_pair(reference) if isinstance(reference, str) else [reference]
    if len(sides) == 1:
        return resolve(Defense, reference, layers, also)
    if len(split_pair(sides[1])) > 1:
        raise InputError(f"{reference} combines more than two defenses.")
    return Pair.of(*(resolve(Defense, side, layers) for side in sides))


def resolve(
    contract: type[Kind], reference: Any, layers: SettingLayers, also: Sequence[str] = ()
) -> Method[Kind]:
    """Find a method by its name, `file.py:Class`, class or instance, and settle its settings.

    `also` are the other words that the caller accepts, to be suggested for a misspelt name.
    """
    instance = reference if isinstance(reference, contract) else None
    reference = type(instance) if instance is not None else reference
    reference = next((name for name in DEFENSES if DEFENSES[name] is reference), reference)
    origin, cls = find_class(contract, reference, also)
    if instance is None and not _accepts(cls, _fields(cls)):
        if not _accepts(cls, []):
            raise InputError(
                f"{origin.name}.__init__ needs arguments. Give an instance from Python, or "
                "make them the fields of a @dataclass(frozen=True)."
            )
        instance = cls()
    own = None if instance is None else {name: getattr(instance, name) for name in _fields(cls)}
    shown: Settings = {}
    if own is not None and not origin.builtin and not _made_of_settings(instance, own):
        # Its own `__init__` kept arguments that are no settings, so the instance is the plug-in.
        state = {name: value for name, value in vars(instance).items() if name not in own}
        variant = observed(origin, instance.__getstate__()).source
        origin = observed(origin, instance)
        cls = _copier(instance)
        origin = dataclasses.replace(origin, reference=cls, variant=variant)
        shown = {
            f"{origin.name}.{name}": value
            for name, value in state.items()
            if isinstance(value, int | float | str) and not name.startswith("_")
        }
    scopes = list(filter(None, [getattr(cls, "settings_scope", ""), origin.name]))
    parents = {
        name: base for base in cls.__mro__[:0:-1] for name in DEFENSES if DEFENSES[name] is base
    }
    # A stranger's defense may share a name with one of ours, and has no claim to its settings.
    stranger = contract is Defense and not origin.builtin
    resolved = layers.resolve(cls, scopes, own, parents, named_in_defaults=not stranger)
    changed = resolved.changed | shown
    return Method(contract, origin, resolved.values, changed, file_digests(resolved.values))


def _fields(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.init]


def _accepts(cls: type, settings: Sequence[str]) -> bool:
    try:
        inspect.signature(cls).bind(**dict.fromkeys(settings))
    except TypeError:
        return False
    return True


def _made_of_settings(instance: object, settings: dict[str, Any]) -> bool:
    with suppress(Exception):
        given, rebuilt = take_snapshot(instance), take_snapshot(type(instance)(**settings))
        return given.digest == rebuilt.digest and not given.obstacles
    return False


def _copier(instance: object) -> type:
    """Return a class that gives a copy of the instance when it is called with settings."""
    cls = type(instance)

    def copy(_: type, **settings: Any) -> object:
        try:
            made = deepcopy(instance)
        except (TypeError, RuntimeError) as error:
            raise InputError(f"This {cls.__name__} cannot be copied: {error}") from error
        vars(made).update(settings)
        return made

    return type(cls.__name__, (cls,), {"__new__": copy, "__module__": cls.__module__})


def unique(methods: Sequence[Method[Kind]]) -> list[Method[Kind]]:
    """Drop repeats, and refuse two different methods of one name."""
    origins: dict[str, Origin] = {}
    for method in methods:
        first = origins.setdefault(names.fold(method.name), method.origin)
        if first.source != method.origin.source:
            raise InputError(
                f"{first.cli_name} and {method.origin.cli_name} have the same name. "
                "Rename one, or run them one after the other."
            )
    return [method for at, method in enumerate(methods) if method not in methods[:at]]


def find_class(contract: type, reference: Any, also: Sequence[str] = ()) -> tuple[Origin, type]:
    origin = _find(contract, reference, also)
    cls = load_class(contract, origin)
    _check_class(contract, cls, origin.name)
    return origin, cls


def load_class(contract: type, origin: Origin) -> Any:
    if contract is Attack and origin.name.startswith(ART_PREFIX):
        from attacks.art.by_name import art_attack

        try:
            return art_attack(origin.name.removeprefix(ART_PREFIX))
        except ValueError as error:
            raise InputError(f"{origin.name} cannot be used: {error}") from error
    return REGISTRIES[contract].load(origin)


def _find(contract: type, reference: Any, also: Sequence[str]) -> Origin:
    if contract is Attack and isinstance(reference, str) and reference[:4].lower() == ART_PREFIX:
        from attacks.art.by_name import art_attack_names, art_class_names

        # One that ART has and we cannot run is refused with its reason when it loads.
        known = names.find(reference[4:], art_class_names())
        name = ART_PREFIX + (known or names.match(reference[4:], art_attack_names(), "ART attack"))
        return Origin(name, name, name)
    return REGISTRIES[contract].find(reference, also)


def _check_class(contract: type, cls: Any, name: str) -> None:
    if not isinstance(cls, type) or not issubclass(cls, contract):
        raise InputError(f"'{name}' must be a subclass of bench.{contract.__name__}.")
    if inspect.isabstract(cls):
        missing = ", ".join(sorted(getattr(cls, "__abstractmethods__", ())))
        raise InputError(f"'{name}' must define {missing}.")
    annotated = [
        hint for hint in inspect.get_annotations(cls).values() if "ClassVar" not in str(hint)
    ]
    if annotated and "__dataclass_fields__" not in vars(cls):
        raise InputError(f"'{name}' has settings, so it needs @dataclass(frozen=True) above it.")
