import pytest
import torch

import bench
from tests.attacks.support import digits_member
from tests.bench.support import row

QUICK = {"curve.effort": 0.1, "triage.effort": 0.1}


def evaluate(out, **options):
    options = {"dataset": "digits", "preset": "smoke", "quiet": True} | options
    return bench.evaluate(digits_member(0), out=out, **options)


def test_l0_gives_the_fewest_changed_values_and_a_worst_case_unasked(tmp_path):
    frame = evaluate(tmp_path, norm="l0", settings=QUICK)
    worst = row(frame, "worst-case")
    assert (worst.norm, worst.eps) == ("l0", 4)
    assert worst.correct < row(frame, "clean").correct - 5
    assert "--norm l0" in row(frame, "curve-short").command
    bench.report(out=tmp_path)
    assert "each colour of a pixel" in (tmp_path / "report" / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm": "l0", "eps": 0.01}, "is whole. The usual one for these images is 4"),
        ({"norm": "l0", "eps": 64}, "any image at all"),
        ({"norm": "l1", "eps": 0.01}, "not for each value. The usual one for these images is 1.7"),
        ({"norm": "l1", "attack": "fast"}, "pgd has no l1 form"),
        ({"norm": "l1", "attack": "art:DeepFool"}, "has no l1 form"),
        ({"norm": "l0", "attack": "autoattack"}, "has no l0 form"),
    ],
)
def test_senseless_requests_are_refused(tmp_path, options, message):
    with pytest.raises(bench.InputError, match=message):
        evaluate(tmp_path, **options)


def test_an_art_attack_that_cannot_take_the_shape_is_refused(tmp_path):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16 * 24, 2))
    data = torch.rand(4, 1, 16, 24), torch.tensor([0, 1, 0, 1])
    with pytest.raises(bench.InputError, match="SquareAttack cannot attack"):
        bench.evaluate(model, dataset=data, attack="art:SquareAttack", out=tmp_path, quiet=True)
