"""The bibliography of what was used."""

import re
from collections.abc import Iterator

from reports.formats.tex_text import to_ascii
from reports.records.collection import Collection

BENCHMARK = """@misc{fdtbench,
  key = {fdt-bench},
  title = {{fdt-bench}: A Benchmark of Adversarial Robustness for Ensembles of Image Classifiers},
  howpublished = {Software},
  year = {2026}
}"""
ART = """@article{nicolae2018adversarial,
  title = {Adversarial Robustness Toolbox v1.0.0},
  author = {Nicolae, Maria-Irina and Sinn, Mathieu and Tran, Minh Ngoc and others},
  journal = {arXiv:1807.01069},
  year = {2018}
}"""
LIBRARIES = {"adversarial-robustness-toolbox": ART}

ENTRY_START = re.compile(r"@\w+\s*\{\s*([\w:./+-]+)\s*,", re.ASCII)


def bibliography(collection: Collection) -> str:
    """Each key once. Text that is no complete entry is left out, as BibTeX would stop at it."""
    texts = {text for model in collection.models.values() for text in model.citations}
    texts |= {text for record in collection.measured for text in record.citations}
    texts |= {LIBRARIES.get(name, "") for result in collection.results for name in result.libraries}
    entries = {key: entry for text in [*sorted(texts), BENCHMARK] for key, entry in _entries(text)}
    return "\n\n".join(to_ascii(entries[key]) for key in sorted(entries)) + "\n"


def _entries(text: str) -> Iterator[tuple[str, str]]:
    for start in ENTRY_START.finditer(text):
        depth = 1
        for end in range(start.end(), len(text)):
            depth += (text[end] == "{") - (text[end] == "}")
            if depth == 0:
                yield start[1].lower(), text[start.start() : end + 1]
                break
