import re
from itertools import combinations

import numpy as np
import pytest

from reports.formats.drawing import pdf
from reports.model.figure import Curve, Figure, Plot, sheets
from reports.model.palette import style_of


@pytest.mark.parametrize("points", [1, 3], ids=["scatter", "lines"])
def test_every_series_is_named_clear_of_the_others_and_no_title_is_drawn(
    points, run_program, tmp_path
):
    rng, names = np.random.default_rng(0), [f"model{number:02}" for number in range(14)]
    curves = [
        Curve(name, style_of(name), np.sort(rng.random(points)), rng.normal(50, 1, points))
        for name in names
    ]
    (sheet,) = sheets(Figure("f", "Caption", [Plot("Title", "x", "y", curves)]))
    (tmp_path / "f.pdf").write_bytes(pdf(sheet))
    words = run_program(tmp_path, "pdftotext", "-bbox", "f.pdf", "-")
    found = re.findall(r'xMin="(.*)" yMin="(.*)" xMax="(.*)" yMax="(.*)">(model\d+)', words)
    assert sorted(each[4] for each in found) == names
    boxes = [list(map(float, each[:4])) for each in found]
    for a, b in combinations(boxes, 2):
        assert a[2] <= b[0] or b[2] <= a[0] or abs(a[1] - b[1]) >= 8
    assert ">Title<" not in words
    assert "Title" in sheet.paper_caption
