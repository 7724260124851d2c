"""Where the dataset that a user named lies."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from bench.config import names
from bench.data.defaults import catalogue
from bench.data.records import DataSource
from bench.errors import InputError


@dataclass(frozen=True)
class Location:
    name: str
    root: Path  # the data folder
    path: Path | None  # an .npz or a user's folder; None for a named dataset in its own format


def locate(source: DataSource) -> Location:
    """A name comes before a path that is spelt the same, for which there is ./name."""
    root = _data_folder(source)
    saved = {path.stem: path for path in sorted(root.glob("*.[nN][pP][zZ]"))}
    if name := names.find(source.dataset, catalogue()):
        return Location(name, root, saved.get(names.find(name, saved) or ""))
    if source.dataset.strip():
        path = Path(source.dataset).expanduser().absolute()
        if path.exists():
            return Location(path.resolve().name if path.is_dir() else path.stem, root, path)
        if path.suffix or path.name != source.dataset:
            raise InputError(f"The dataset {path} does not exist.")
    others = [stem for stem in saved if not names.find(stem, catalogue())]
    name = names.match(source.dataset, [*catalogue(), *others], "dataset")
    return Location(name, root, saved[name])


def _data_folder(source: DataSource) -> Path:
    given = source.data_dir or os.environ.get("BENCH_DATA_DIR")
    root = Path(given or platformdirs.user_cache_dir("fdt-bench")).expanduser().absolute()
    if root.is_file():
        raise InputError(f"The data folder {root} is a file. To use that file, give --dataset.")
    return root
