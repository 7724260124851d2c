import pytest
import torch

from attacks import streams
from attacks.threat import THREATS


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_random_starts_are_uniform_in_the_ball(norm):
    x, threat = torch.full((2000, 1, 1, 2), 0.5), THREATS[norm](0.1)
    change = threat.start(streams.keys_of(range(2000), "cpu"), x) - x
    assert (threat.size(change) < 0.05).float().mean() == pytest.approx(0.25, abs=0.03)
    assert change.mean(0).abs().max() < 0.005


@pytest.mark.parametrize("norm", THREATS)
def test_a_projection_passes_the_check_that_its_candidate_fails(norm):
    torch.manual_seed(0)
    x, threat = torch.rand(5, 3, 4, 4), THREATS[norm](eps := 3 if norm == "l0" else 0.5)
    candidate = torch.rand_like(x)
    with pytest.raises(ValueError, match="past its budget"):
        threat.check(candidate, x)
    projected = threat.project(candidate, x)
    threat.check(projected, x)
    assert (projected - x).flatten(1).norm(threat.order, dim=1).tolist() == pytest.approx(
        [eps] * 5, abs=1e-4
    )
