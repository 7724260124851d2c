import pytest
import torch
from scipy import stats

from attacks import streams

KEYS = streams.keys_of(range(200), "cpu")


def test_a_substream_is_splitmix64():
    """These are the generator's published first outputs for the seed 1234567."""
    words = streams.substream(torch.tensor([1234567] * 3), torch.arange(3))
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [word % 2**64 for word in words.tolist()] == expected


@pytest.mark.parametrize(("draw", "law"), [(streams.uniform, "uniform"), (streams.normal, "norm")])
def test_draws_follow_their_law_and_are_uncorrelated(draw, law):
    values = draw(KEYS, (3, 7, 9)).flatten(1)
    assert stats.kstest(values.flatten(), law).pvalue > 0.01
    for table in (values, values.T):
        assert (table.corrcoef() - torch.eye(len(table))).abs().max() < 0.35


def test_signs_are_fair_and_belong_to_their_key():
    signs = streams.signs(KEYS, (5, 3, 7))
    assert set(signs.unique().tolist()) == {-1, 1}
    assert signs.mean().abs() < 0.02
    assert torch.equal(streams.signs(KEYS[7:9], (5, 3, 7)), signs[7:9])
