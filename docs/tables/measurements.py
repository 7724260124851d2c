"""Finding results in the store by their labels, and writing them as a table's cells."""

from collections.abc import Sequence
from pathlib import Path

from reports.model.table import Cell
from reports.records import WORST_CASE, Model, Result
from reports.records.collection import Collection
from reports.records.study_record import StudyRecord, read_studies
from reports.sections.cells import averaged, with_interval

Line = Sequence[str]


class Measurements:
    def __init__(self, store: Path) -> None:
        self.collection = Collection.load([store])

    def models(self, label: str, dataset: str) -> list[Model]:
        """Its seeds, on the test images. A defense's own name means the preset's settings."""
        return [
            model
            for model in self.collection.models.values()
            if (model.label, model.data.name, model.data.split) == (label, dataset, "test")
            and not (label == model.defense and model.changed)
        ]

    def studied(self, name: str) -> list[Model]:
        """The ensembles of a study that have been trained, in its order."""
        trained = self.collection.models
        entries = (entry for block in self.study(name).blocks for entry in block.entries)
        return [trained[each] for entry in entries for each in entry.models if each in trained]

    def study(self, name: str) -> StudyRecord:
        return next(study for study in read_studies(self.collection) if study.name == name)

    def results(
        self,
        models: Sequence[Model],
        attack: str = WORST_CASE,
        images: int = 500,
        eps: float = 0.01,
    ) -> list[Result]:
        ids = {model.id for model in models}
        return [
            result
            for result in self.collection.results
            if result.model in ids
            and (result.attack, result.images) == (attack, images)
            and result.eps in (eps, None)
        ]

    def transfer(self, models: Sequence[Model]) -> list[tuple[float, int]]:
        """For each seed, the mean rate between two members, and on how many images."""
        ids = {model.id for model in models}
        matrices = (each for each in self.collection.matrices if each.model in ids)
        return [(matrix.rate_between_members, matrix.attacked) for matrix in matrices]


def average(values: Sequence[float], digits: int = 1) -> str:
    return averaged(values, digits).main


def percent(results: Sequence[Result]) -> str:
    return average([100 * result.accuracy for result in results])


def percent_with_noise(results: Sequence[Result]) -> str:
    """With the seeds' standard error, and the images' 95% interval."""
    if not results:
        return ""
    cell = with_interval(averaged(100 * result.accuracy for result in results), results[0].images)
    return f"{cell.main}{cell.spread} ({Cell(interval=cell.interval).main})"
