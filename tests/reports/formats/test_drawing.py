import re

from reports.formats.drawing import pdf
from reports.model.figure import Curve, Figure, Plot
from reports.model.palette import Style


def height_in_points(labels):
    curves = [Curve(label, Style(colour="#000000", marker="o"), [0, 1], [0, 1]) for label in labels]
    page = pdf(Figure("loss", "Loss", [Plot("", "Epoch", "Loss", curves)]))
    return float(re.search(rb"/MediaBox \[ 0 0 \S+ (\S+)", page)[1])


def test_one_long_label_adds_only_its_own_lines_to_the_legend():
    others = [f"a defense whose name fills a line, {number}" for number in range(9)]
    four_lines = "a label with many settings " * 9
    added = height_in_points([*others, four_lines]) - height_in_points([*others, "short"])
    assert 2 * 8 < added < 5 * 12
