"""A defense or an attack with its settings, in a form that any process can build."""

import dataclasses
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, Generic, TypeVar

from attacks.builtin import ATTACKS
from attacks.contract import Attack
from bench.config import names
from bench.config.settings import SettingLayers, as_json, file_digests
from bench.errors import InputError
from bench.plugins.registry import Origin, Registry
from defenses import DEFENSES
from defenses.defense import Defense
from defenses.fdt.variants import Fdt
from reports.records import Settings

Kind = TypeVar("Kind", Defense, Attack)

ART_PREFIX = "art:"
REGISTRIES: dict[type, Registry] = {
    Defense: Registry("defense", "fdt_bench.defenses", DEFENSES),
    Attack: Registry("attack", "fdt_bench.attacks", ATTACKS),
}

library_version = cache(version)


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
    def settings(self) -> Settings:
        return as_json(self.build())

    @property
    def citations(self) -> list[str]:
        citation = self.build().citation
        return [citation] if citation else []

    @property
    def identity(self) -> dict[str, object]:
        """All about the method that decides a result."""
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


def resolve(
    contract: type[Kind], reference: Any, layers: SettingLayers, also: Sequence[str] = ()
) -> Method[Kind]:
    """`reference` is a name, `file.py:Class`, a class, or an instance with its own settings.

    `also` are the other words that the caller accepts, to be suggested for a misspelt name.
    """
    own = None
    if isinstance(reference, contract):
        own = {f.name: getattr(reference, f.name) for f in dataclasses.fields(reference) if f.init}
        reference = type(reference)
    origin, cls = find_class(contract, reference, also)
    scopes = ["fdt", origin.name] if issubclass(cls, Fdt) else [origin.name]
    parents = {
        name: base for base in cls.__mro__[:0:-1] for name in DEFENSES if DEFENSES[name] is base
    }
    resolved = layers.resolve(cls, scopes, own, parents)
    return Method(
        contract, origin, resolved.values, resolved.changed, file_digests(resolved.values)
    )


def unique(methods: Sequence[Method[Kind]]) -> list[Method[Kind]]:
    """Each once; two different methods of one name could not be told apart."""
    origins: dict[str, Origin] = {}
    for method in methods:
        first = origins.setdefault(names.fold(method.name), method.origin)
        if first.source != method.origin.source:
            raise InputError(
                f"{first.typed} and {method.origin.typed} have the same name. Rename one."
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
