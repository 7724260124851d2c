"""Names in a defense that were most likely meant for the harness, which never looks at them."""

import dataclasses
import difflib
import inspect
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType

from torch import nn

from attacks.combiners import Combiner
from defenses.defense import Defense
from defenses.prediction import Preprocessor
from reports.records import StoredFinding

IGNORED_NAME = "ignored-name"

# Other frameworks' names for our hooks.
FOREIGN = {
    "augment": "transform",
    "forward": "make_combiner",
    "on_step_end": "after_step",
    "predict": "make_combiner",
    "preprocess": "make_preprocessor",
    "training_step": "loss",
    "update": "after_step",
}
LIKENESS = 0.7


def spelling_flags(
    defenses: Sequence[Defense], modules: Iterable[nn.Module]
) -> list[StoredFinding]:
    """Warn of misspelt hooks in the defenses, and in their preprocessor and combiner `modules`."""
    found = [each for defense in defenses for each in _ignored_names(type(defense), Defense)]
    for module in modules:
        contract = Combiner if isinstance(module, Combiner) else Preprocessor
        found += _ignored_names(type(module), contract)
    advice = "Correct the name, or begin it with an underscore if it is your own."
    return (
        [StoredFinding(code=IGNORED_NAME, message=" ".join(found), advice=advice)] if found else []
    )


def _ignored_names(cls: type, contract: type) -> list[str]:
    """Return a sentence for each unused name that resembles one of the `contract`'s."""
    known = [name for name in vars(contract) if not name.startswith("_")]
    own = [base for base in cls.__mro__ if base not in contract.__mro__]
    held = (part for base in own for part in vars(base).values())
    parts = (inspect.unwrap(getattr(part, "fget", part)) for part in held)
    used = {name for part in parts if inspect.isfunction(part) for name in _names(part.__code__)}
    settings = {f.name: f for f in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else {}
    found = []
    for name in dict.fromkeys(name for base in own for name in vars(base)):
        if name in settings:
            default = settings[name].default
            if default is not dataclasses.MISSING and getattr(cls, name, default) != default:
                found.append(f"`{name}` keeps its old default unless it is given a type.")
        elif not (name.startswith("_") or name in used or hasattr(contract, name)):
            close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=LIKENESS)
            within = [hook for hook in known if hook in name.split("_")]
            if meant := [hook for hook in (*close, *within, FOREIGN.get(name)) if hook in known]:
                found.append(f"`{name}` is never used. Did you mean `{meant[0]}`?")
    return found


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
