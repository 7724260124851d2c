"""Common corruptions (Hendrycks and Dietterich 2019), from the official files or generated."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.data import load
from bench.data.images import resized
from bench.data.named import data_folder
from bench.devices.choice import CPU
from bench.devices.provenance import library_version
from bench.devices.seeding import seeded
from bench.errors import InputError, changed_under_way
from bench.measure.copies import CopiesMeasurement, CopiesUnit
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.store.cache import Store
from bench.train.batches import to_float
from reports.records import Headline
from reports.records.sealed import digest
from reports.sections.corruptions import CORRUPTIONS, SEVERITIES, CorruptionScores

HENDRYCKS = """@inproceedings{hendrycks2019benchmarking,
  title = {Benchmarking Neural Network Robustness to Common Corruptions and Perturbations},
  author = {Hendrycks, Dan and Dietterich, Thomas},
  booktitle = {International Conference on Learning Representations},
  year = {2019}
}"""
KINDS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
LIBRARY, SHORTEST_SIDE = "imagecorruptions-imaug", 32
TAKE_A_SEED = ("impulse_noise", "glass_blur")
"""The library's other corruptions draw from NumPy's global generator."""

OFFICIAL, TEST_IMAGES = {"cifar10": "CIFAR-10-C", "cifar100": "CIFAR-100-C"}, 10_000
# The mildest Gaussian noise has a deviation of 0.04, and unrelated images hardly correlate.
FARTHEST_NOISE, LEAST_CORRELATION, CORRELATED_IMAGES = 0.06, 0.3, 32
OTHERWISE = f"--set {CORRUPTIONS}.source=generated makes other corruptions from the images."


@dataclass(frozen=True)
class Corruptions:
    """Accuracy under 15 corruptions, such as noise, blur and fog, at five severities."""

    source: Literal["auto", "official", "generated"] = "auto"
    """auto reads CIFAR-10-C or CIFAR-100-C if it is in the data folder and fits the dataset."""


@dataclass(frozen=True, eq=False)
class CorruptionsUnit(CopiesUnit[Corruptions]):
    name = CORRUPTIONS

    @property
    def copies(self) -> int:
        return len(KINDS) * SEVERITIES

    def outcome(self, answers: Tensor, label: int) -> Tensor:
        return (answers[0] == label).view(len(KINDS), SEVERITIES)


@dataclass(frozen=True, eq=False)
class GeneratedUnit(CorruptionsUnit):
    @property
    def versions(self) -> Mapping[str, int | str]:
        return {**super().versions, LIBRARY: library_version(LIBRARY)}

    def make_copies(self, image: Tensor, index: int, numbers: Tensor, keys: Tensor) -> Tensor:
        from imagecorruptions import corrupt

        # The library refuses small images, so they are enlarged, and sampled again afterwards.
        zoom = math.ceil(SHORTEST_SIDE / min(image.shape[1:]))
        pixels = (255 * image).round().byte().permute(1, 2, 0).cpu().numpy()
        pixels, copies = pixels.repeat(zoom, 0).repeat(zoom, 1), []
        for number, seed in zip(numbers.tolist(), (keys % 2**32).tolist(), strict=True):
            kind, severity = KINDS[number // SEVERITIES], number % SEVERITIES + 1
            with seeded(seed, CPU):
                own_seed = {"seed": seed} if kind in TAKE_A_SEED else {}
                copies.append(corrupt(pixels, severity, kind, **own_seed))
        sampled = np.stack(copies)[:, zoom // 2 :: zoom, zoom // 2 :: zoom, : len(image)]
        return _as_batch(sampled.transpose(0, 3, 1, 2), image.device)


@dataclass(frozen=True, eq=False)
class OfficialUnit(CorruptionsUnit):
    folder: Path
    content: str
    """A hash of the files."""

    @property
    def versions(self) -> Mapping[str, int | str]:
        return {**super().versions, "files": self.content}

    def make_copies(self, image: Tensor, index: int, numbers: Tensor, keys: Tensor) -> Tensor:
        arrays, content = _official_files(self.folder)
        if content != self.content:
            raise changed_under_way(self.folder)
        places = (divmod(number, SEVERITIES) for number in numbers.tolist())
        stored = [arrays[KINDS[kind]][level * TEST_IMAGES + index] for kind, level in places]
        return self._as_model_sees(np.stack(stored), image.device)

    def refuse_other_images(self) -> None:
        """Refuse data that has CIFAR's name and size, but other images or another order."""
        arrays, source = _official_files(self.folder)[0], self.spec.source
        indices, pixels, labels, _ = load(source).attacked(self.count)

        def require_match(name: str, matches: bool) -> None:
            if not matches:
                raise InputError(
                    f"{self.folder / name}.npy does not match the test images of "
                    f"{self.spec.facts.name} in their order. {OTHERWISE}"
                )

        def mildest(kind: str, row: int) -> Tensor:
            corrupted = self._as_model_sees(arrays[kind][indices[[row]]], CPU)
            return torch.cat([corrupted, _as_batch(pixels[[row]], CPU)]).flatten(1)

        stored = arrays["labels"].reshape(SEVERITIES, -1)[:, indices]
        if source.class_map or (source.model and source.model.class_names):
            output_of = np.full(max(stored.max(), 0) + 1, -1)  # The model numbers the classes.
            output_of[stored[0]] = labels
            stored = output_of[stored]
        require_match("labels", (stored == labels).all())
        for row in range(self.count):
            noise = mildest(KINDS[0], row).diff(dim=0)
            require_match(KINDS[0], float(noise.square().mean().sqrt()) < FARTHEST_NOISE)
        for kind in KINDS[1:]:
            rows = range(min(self.count, CORRELATED_IMAGES))
            correlations = torch.stack([mildest(kind, row).corrcoef()[0, 1] for row in rows])
            require_match(kind, float(correlations.median()) > LEAST_CORRELATION)

    def _as_model_sees(self, stored: NDArray[Any], device: torch.device) -> Tensor:
        pixels = resized(stored.transpose(0, 3, 1, 2), self.spec.source.resizing, self.folder)
        return _as_batch(pixels, device)


class CorruptionScoring(CopiesMeasurement[CorruptionsUnit]):
    name = CORRUPTIONS
    record_type = CorruptionScores
    settings_type = Corruptions

    @staticmethod
    def make_unit(
        spec: EnsembleSpec, protocol: Protocol, settings: dict[str, Any]
    ) -> CorruptionsUnit:
        facts, source, folder = spec.facts, settings["source"], None
        if facts.name in OFFICIAL and (facts.split, facts.test_images) == ("test", TEST_IMAGES):
            folder = data_folder(spec.source) / OFFICIAL[facts.name]
        if folder and (source == "official" or (source == "auto" and folder.exists())):
            content = _official_files(folder)[1]
            unit = OfficialUnit(spec, protocol.count, Corruptions("official"), folder, content)
            if facts.fingerprint:  # A dry run may lack the data.
                unit.refuse_other_images()
            return unit
        if source == "official":
            raise InputError(
                f"Official corruptions exist only for the {TEST_IMAGES:,} test images of "
                f"{' and '.join(OFFICIAL)}. {OTHERWISE}"
            )
        if facts.shape[0] not in (1, 3):
            raise InputError(
                f"{CORRUPTIONS} needs grey or RGB images, not {facts.shape[0]} channels."
            )
        try:
            import imagecorruptions  # noqa: F401
        except ImportError as error:  # On a server, OpenCV often lacks the system's libGL.
            raise InputError(
                f"Generating corruptions needs the `{CORRUPTIONS}` extra ({error}): in fdt-bench's "
                f"folder, run pip install '.[{CORRUPTIONS}]'"
            ) from error
        return GeneratedUnit(spec, protocol.count, Corruptions("generated"))

    @property
    def parameters(self) -> dict[str, Any]:
        """The record's command names the source, since `auto` depends on the data folder."""
        changed = {f"{CORRUPTIONS}.source": self.unit.settings.source}
        return super().parameters | {"changed": changed}

    def record(self, store: Store) -> CorruptionScores:
        notes, columns = self.unit.read(store)
        official = self.unit.folder.name if isinstance(self.unit, OfficialUnit) else None
        name = f"{CORRUPTIONS} ({official})" if official else CORRUPTIONS
        return CorruptionScores(
            **self.common_fields([notes]),
            official=official,
            right=dict(zip(KINDS, columns["outcomes"].sum(0).tolist(), strict=True)),
            headlines=[Headline(attack=name, share=float(columns["outcomes"].double().mean()))],
            citations=[HENDRYCKS],
        )


def _as_batch(pixels: NDArray[Any], device: torch.device) -> Tensor:
    return to_float(torch.from_numpy(np.ascontiguousarray(pixels)).to(device))


def _official_files(folder: Path) -> tuple[dict[str, NDArray[Any]], str]:
    """Return the arrays by name, and a hash of them all. They are read again if they change."""
    paths = [folder / f"{name}.npy" for name in ("labels", *KINDS)]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise InputError(f"{folder} lacks {', '.join(missing)}. {OTHERWISE}")
    states = ((path, path.stat()) for path in paths)
    return _read(tuple((path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in states))


@lru_cache(len(OFFICIAL))
def _read(files: tuple[tuple[Path, int, int, int], ...]) -> tuple[dict[str, NDArray[Any]], str]:
    arrays, rows = dict[str, NDArray[Any]](), SEVERITIES * TEST_IMAGES
    for path, *_ in files:
        try:
            array = arrays[path.stem] = np.lib.format.open_memmap(path, "r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path} is damaged, or is no .npy file: {error}") from error
        if path.stem == "labels":
            if array.shape != (rows,) or array.dtype.kind not in "iu":
                raise InputError(f"{path} must hold {rows:,} whole numbers.")
        elif array.shape != (rows, 32, 32, 3) or array.dtype != np.uint8:
            raise InputError(f"{path} must hold {rows:,}×32×32×3 bytes.")
    hashes = [hashlib.sha256(np.ascontiguousarray(a).data).hexdigest() for a in arrays.values()]
    return arrays, digest(hashes)
