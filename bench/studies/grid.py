"""From a study and the flags that scale it to a request for each of its ensembles."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from attacks.threat import THREATS
from bench.config import names
from bench.config.presets import Preset
from bench.config.request import MAX_UNITS, EvalRequest, TrainRequest
from bench.config.settings import is_file_name
from bench.data import DataFacts, DataSource, catalogue, describe
from bench.errors import InputError
from bench.foreign import zoo
from bench.measure.protocol import SUITES
from bench.models.hubs import is_pretrained
from bench.plan.trained import expand_all
from bench.plugins.methods import split_pair
from bench.studies.scaling import Scaling, overlap
from bench.studies.study import Keys, Study, Variant
from defenses import DEFAULT_DEFENSES
from reports.records import WORST_CASE
from reports.text import budget

MAX_ENSEMBLES = 5_000
DEFAULT = TrainRequest()


@dataclass(frozen=True)
class Run:
    """One ensemble with all its seeds. Its request also has other defenses' settings."""

    request: TrainRequest | EvalRequest
    dataset: str
    """The dataset, settings and budgets as the study has them, before any scaling."""
    settings: Mapping[str, Any]
    eps: Mapping[float, float]
    """The study's ε, by the ε that is used."""
    swept: tuple[str, ...]


class Grid:
    def __init__(self, study: Study, folder: Path, flags: TrainRequest, preset: Preset) -> None:
        """`folder` is where the study's paths start; only the typed `flags` count as set."""
        self.study, self.folder, self.flags, self.preset = study, folder, flags, preset
        self._other_data = "dataset" in flags.model_fields_set
        self.variants = [self._inherited(variant) for variant in study.variant or [Variant()]]
        self.changes: dict[str, None] = {}
        """Phrases that say how the flags changed the study."""
        self._refuse_too_many()

    def runs(self) -> Iterator[Run]:
        for variant in self.variants:
            axes = self._axes(variant)
            for dataset, defense, arch, members, *values in product(*axes):
                swept = dict(zip(variant.sweep, values, strict=True))
                yield self._run(variant, dataset, defense, arch, members, swept)

    def _inherited(self, variant: Variant) -> Variant:
        study = self.study
        common, own = _fixed(study), _fixed(variant)
        typed = self.flags.settings | _epochs(self.flags.epochs)
        varied = own | variant.sweep
        _refuse_clash(varied | study.sweep, typed, "The study varies {}, so no flag can set it.")
        keys = {key: getattr(study, key) for key in Keys.model_fields}
        if variant.model:
            keys |= {"defense": (), "arch": (), "members": (), "seeds": ()}
        keys |= {key: getattr(variant, key) for key in variant.model_fields_set}
        keys["set"] = _without(common, varied | typed) | own
        keys["sweep"] = _without(study.sweep, varied) | variant.sweep
        return Variant.model_construct(**keys)

    def _axes(self, variant: Variant) -> list[Any]:
        datasets = variant.dataset or (DEFAULT.dataset,)
        if self._other_data:
            datasets = (names.find(self._used_data.name, datasets) or datasets[0],)
        named = self.flags.defenses or variant.defense
        defenses = expand_all(named or ([None] if variant.model else DEFAULT_DEFENSES))
        sizes = variant.members or [DEFAULT.members]
        return [datasets, defenses, variant.arch or [None], sizes, *variant.sweep.values()]

    def _seeds(self, variant: Variant) -> tuple[int, ...]:
        seeds = variant.seeds or (0,)
        used = self.flags.seeds or (seeds[:1] if self.preset.name == "smoke" else seeds)
        if len(used) < len(seeds):
            self.changes[f"{len(used)} of its {len(seeds)} seeds"] = None
        return used

    def _refuse_too_many(self) -> None:
        ensembles = members = 0
        for variant in self.variants:
            axes = self._axes(variant)
            count = math.prod(map(len, axes)) * len(self._seeds(variant))
            ensembles += count
            members += count // len(axes[3]) * sum(axes[3])
        if ensembles > MAX_ENSEMBLES:
            raise InputError(f"{ensembles:,} ensembles are past the limit of {MAX_ENSEMBLES:,}.")
        if members > MAX_UNITS:
            raise InputError(f"{members:,} members are past the limit of {MAX_UNITS:,} units.")

    @cached_property
    def _used_data(self) -> DataFacts:
        flags = self.flags
        size = flags.image_size, flags.resize
        return describe(DataSource(flags.dataset, flags.data_dir, flags.split, *size))

    def _run(
        self,
        variant: Variant,
        dataset: str,
        defense: Any,
        arch: str | None,
        members: int,
        swept: dict[str, Any],
    ) -> Run:
        written = variant.set | swept
        settings, budgets = self._scaled(variant, dataset, written)
        suite = next(name for name in self.preset.attacks if name in SUITES)
        fields: dict[str, Any] = {
            "dataset": self._dataset(dataset),
            "split": self.study.split,
            "image_size": None if self._other_data else self.study.image_size,
            "arch": arch and self._reference(arch),
            "rule": variant.rule,
            "label": variant.name,
            "attacks": [
                suite if names.find(attack, [WORST_CASE]) else self._reference(attack)
                for attack in variant.attack
            ],
            "eps": list(budgets),
            "norm": variant.norm,
            "images": variant.images,
        }
        if variant.model:
            fields["models"] = [self._model(model) for model in variant.model]
            fields |= {"mean": variant.mean, "std": variant.std, "relu_slope": variant.relu_slope}
            fields["model_dir"] = variant.model_dir and self._path(variant.model_dir)
        else:
            fields["defenses"] = [defense if self.flags.defenses else self._reference(defense)]
            fields |= {"members": members, "init": list(map(self._path, variant.init))}
        kind = EvalRequest if variant.model else TrainRequest
        typed = (self.flags.model_fields_set - {"defenses"}) & {*kind.model_fields}
        fields |= {name: getattr(self.flags, name) for name in typed}
        files = {
            key: self._path(value)
            for key, value in settings.items()
            if is_file_name(value) and (self.folder / value).is_file()
        }
        fields["settings"] = settings | files | self.flags.settings
        if kind is TrainRequest:
            fields["seeds"] = self._seeds(variant)
        request = kind.of(**fields)
        name = names.find(dataset, catalogue()) or Path(dataset).stem
        return Run(request, name, written, budgets, tuple(swept))

    def _scaled(
        self, variant: Variant, dataset: str, settings: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[float, float]]:
        """Return the settings to use, and the study's ε by each ε to use."""
        written = catalogue().get(names.find(dataset, catalogue()) or "")
        if not (variant.dataset and self._other_data):
            return settings, {eps: eps for eps in variant.eps}
        used, all_named = self._used_data, " and ".join(Path(d).stem for d in variant.dataset)
        if len(variant.dataset) > 1 or not names.find(used.name, [all_named]):
            self.changes[f"{used.name} in place of {all_named}"] = None
        if written is None:
            return settings, {eps: eps for eps in variant.eps}
        scaling = Scaling(written, used)
        norm: Any = names.match(variant.norm or DEFAULT.norm, THREATS, "norm")
        budgets = {scaling.eps(eps, norm): eps for eps in variant.eps}
        if list(budgets) != list(budgets.values()):
            now, before = (", ".join(map(budget, each)) for each in (budgets, budgets.values()))
            self.changes[f"ε = {now} for {before}"] = None
        scaled = {key: scaling.setting(key, value) for key, value in settings.items()}
        if moved := [key for key in settings if scaled[key] is not settings[key]]:
            self.changes[f"{' and '.join(moved)} scaled to {used.name}"] = None
        return scaled, budgets

    def _path(self, written: str) -> str:
        """Return a relative path, so that a stored command has no path of this machine."""
        return written if written.startswith("~") else os.path.relpath(self.folder / written)

    def _dataset(self, written: str) -> str:
        bare = Path(written).name == written and not Path(written).suffix
        if names.find(written, catalogue()) or (bare and not (self.folder / written).exists()):
            return written
        path = self._path(written)
        return os.curdir + os.sep + path if Path(path).name == path else path

    def _reference(self, written: str) -> str:
        file, _, name = written.rpartition(":")
        if is_pretrained(written):
            is_folder = name and (self.folder / name).is_dir()
            return f"{file}:{self._path(name)}" if is_folder else written
        if not (self.folder / file).is_file() and len(sides := split_pair(written)) > 1:
            return "+".join(map(self._reference, sides))
        return f"{self._path(file)}:{name}" if file.endswith(".py") else written

    def _model(self, written: str) -> str:
        if is_pretrained(written) or written.lower().startswith(zoo.PREFIX) or ".py:" in written:
            return self._reference(written)
        is_file = Path(written).suffix or (self.folder / written).is_file()
        return self._path(written) if is_file else written


def _epochs(epochs: int | None) -> dict[str, Any]:
    return {} if epochs is None else {"train.epochs": epochs}


def _fixed(keys: Keys) -> dict[str, Any]:
    """Return the settings that are not swept, `epochs` among them."""
    _refuse_clash(keys.set, _epochs(keys.epochs), "{} is given twice, once as epochs.")
    fixed = keys.set | _epochs(keys.epochs)
    _refuse_clash(fixed, keys.sweep, "{} is both set and swept.")
    return fixed


def _without(settings: dict[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the settings that `others` replace. A shared scope stays under a single defense's."""

    def replaced(key: str, by: str) -> bool:
        return overlap(key, by) and len(names.fold(by)) <= len(names.fold(key))

    return {k: v for k, v in settings.items() if not any(replaced(k, by) for by in others)}


def _refuse_clash(ours: Mapping[str, Any], theirs: Mapping[str, Any], message: str) -> None:
    for key, other in product(ours, theirs):
        if overlap(key, other):
            raise InputError(message.format(key))
