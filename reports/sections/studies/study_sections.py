"""A section of the report for each study in the stores."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from reports.analysis.grouping import Scope
from reports.model.figure import Figure
from reports.model.section import Section
from reports.model.table import Table
from reports.records.collection import Collection
from reports.records.study_record import Illustration, StudyRecord
from reports.sections.frontier import frontier_items
from reports.sections.studies.block_results import BlockResults
from reports.sections.studies.figures import LAYOUTS, figure
from reports.sections.studies.frequencies import allocation_table, pictures_figure
from reports.sections.studies.ours_and_published import published_table
from reports.sections.studies.tables import accuracy_table
from reports.text import file_names

AGAIN = "Run the study again to make them."


def study_sections(
    studies: Iterable[StudyRecord],
    collection: Collection,
    taken: Iterable[str] = (),
    scopes: Sequence[Scope] = (),
) -> list[Section]:
    """`taken` are the names of the report's other parts, which a study's files keep clear of.
    `scopes` are the report's."""
    sections, used = [], set(taken)
    for study in sorted(studies, key=_order):
        name = study.name
        while any(f"{other}-".startswith(f"{name}-") for other in used):
            name = f"study-{name}"
        if study.illustration:
            section = _illustrated(name, study, study.illustration, collection)
        else:
            blocks = [BlockResults(block, collection, scopes) for block in study.blocks]
            section = _section(name, study, [b for b in blocks if b.entries and b.measures])
        sections.append(section)
        used |= {name, *(item.name for item in section.items)}
    return [replace(section, view="Studies") for section in sections]


def _order(study: StudyRecord) -> tuple[object, ...]:
    """Users' own first; then the paper's tables and its figures, by number."""
    numbered = re.fullmatch(r"(table|figure)(\d+)", study.name)
    return (1, numbered[1] == "figure", int(numbered[2])) if numbered else (0, study.name)


def _section(name: str, study: StudyRecord, blocks: Sequence[BlockResults]) -> Section:
    done, asked = map(sum, zip((0, 0), *(block.progress() for block in blocks), strict=True))
    missing = [f"{asked - done:,} of {asked:,} results are missing. {AGAIN}"] * (done < asked)
    items: list[Table | Figure] = []
    if study.layout in LAYOUTS:
        items += figure(name, study, blocks)
    else:
        slugs = file_names([block.typed_dataset for block in blocks], range(len(blocks)))
        for slug, block in zip(slugs, blocks, strict=True):
            stem = f"{name}-{slug}" if len(blocks) > 1 else name
            if study.layout == "frontier":
                items += frontier_items(stem, study, block)
                continue
            items.append(accuracy_table(stem, study, block))
            if beside := published_table(f"{stem}-published", study, block):
                items.append(beside)
    bundle = [item.name for item in items if not item.name.endswith(("-published", "-beaten"))]
    return Section(name, _title(name, study), study.description, items, missing, bundle)


def _illustrated(
    name: str, study: StudyRecord, shown: Illustration, collection: Collection
) -> Section:
    pictures = pictures_figure(name, study, shown, collection.stores)
    allocation = allocation_table(f"{name}-allocation", shown.allocation)
    items: list[Table | Figure] = [pictures, allocation] if pictures else [allocation]
    missing = [] if pictures else [f"The pictures are not in this store. {AGAIN}"]
    bundle = [item.name for item in items]
    return Section(name, _title(name, study), study.description, items, missing, bundle)


def _title(name: str, study: StudyRecord) -> str:
    """With the name of its files."""
    return study.title if study.title == name else f"{study.title} ({name})"
