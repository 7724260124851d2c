"""Ten times the work against the work itself: a ratio of about 1 or more is linear."""

from itertools import count

import pytest

import bench


@pytest.mark.parametrize(
    ("unit", "less", "more"),
    [
        ("members", {"members": 2}, {"members": 20}),
        ("images", {"members": 1, "images": 100}, {"members": 1, "images": 1000}),
    ],
    ids=["members", "images"],
)
def test_ten_times_the(unit, less, more, compare, real_data, tmp_path):
    stores, peaks = count(), []

    def run(sizes):
        images = sizes.get("images", 100)
        frame = bench.run(
            "fdt-random",
            dataset=real_data("svhn.npz"),
            preset="quick",
            epochs=1,
            attack="bim",
            eps=0.01,
            members=sizes["members"],
            images=images,
            settings={"train.images": 7 * images},
            out=tmp_path / str(next(stores)),
            quiet=True,
        )
        assert set(frame[unit]) == {sizes[unit]}
        peaks.append(int(frame.peak_memory_bytes.max()) // 10**6)
        return sizes[unit]

    run(less)
    compare(
        lambda: run(less),
        lambda: run(more),
        rounds=1,
        unit=unit,
        notes=lambda: {"peak_megabytes": peaks[1:]},
    )
