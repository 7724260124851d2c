"""Sealed files, and the collections that are read from them."""

import json
import math

import pytest

from reports.records import Model
from reports.records.collection import Collection
from reports.records.sealed import (
    DamagedFileError,
    StoreError,
    digest,
    read_sealed,
    replacing,
    write_sealed,
)
from tests.reports.factory import make_matrix, make_model, make_result, make_training, write_store


def test_a_record_comes_back_as_it_was_written_even_if_reformatted(tmp_path):
    model, path = make_model(label="防御"), tmp_path / "model.json"
    write_sealed(path, model)
    assert read_sealed(path, Model) == model
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True))
    assert read_sealed(path, Model) == model


def test_a_loss_that_is_not_a_number_does_not_damage_its_record(tmp_path):
    path = tmp_path / "model.json"
    write_sealed(path, make_model(training=make_training(loss_curves=[[math.nan]])))
    assert math.isnan(read_sealed(path, Model).training.loss_curves[0][0])


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: b"",
        lambda text: b"[]",
        lambda text: b"\xff\xfe\x00",
        lambda text: text.replace(b'"seed":0', b'"seed":1'),
    ],
)
def test_damage_shows(tmp_path, damage):
    path = tmp_path / "model.json"
    write_sealed(path, make_model())
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DamagedFileError, match=r"model\.json"):
        read_sealed(path, Model)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    def interrupted():
        with replacing(path) as partial:
            partial.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_a_digest_ignores_the_order_of_keys_but_not_values():
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1}) != digest({"a": 2, "b": 1})


def test_merged_stores_count_a_shared_result_once(tmp_path):
    shared, other = make_model("adp"), make_model("gal")
    both = [shared, make_result(shared), make_matrix(shared)]
    stores = (
        write_store(tmp_path / "a", *both),
        write_store(tmp_path / "b", *both, other, make_result(other)),
    )
    merged = Collection.load([store.root for store in stores])
    assert (len(merged.models), len(merged.results), len(merged.matrices)) == (2, 2, 1)


def test_results_of_other_weights_are_left_out(tmp_path):
    first, second = make_model(weights="first"), make_model(weights="second")
    write_store(tmp_path / "a", first, make_result(first, "pgd"))
    write_store(tmp_path / "b", second, make_result(second, "fgsm"))
    merged = Collection.load([tmp_path / "a", tmp_path / "b"])
    assert [result.attack for result in merged.results] == ["pgd"]


def test_a_damaged_record_is_named_and_the_rest_is_read(tmp_path):
    model = make_model()
    store = write_store(tmp_path, model, make_result(model))
    (store.results / "cut.json").write_text("{")
    found = Collection.load([tmp_path])
    assert (len(found.results), found.damaged) == (1, [store.results / "cut.json"])


def test_a_folder_that_is_no_store_is_refused(tmp_path):
    with pytest.raises(StoreError, match="not a store"):
        Collection.load([tmp_path])


def test_a_newer_store_is_neither_read_nor_overwritten(tmp_path):
    store = write_store(tmp_path)
    store.marker.write_text('{"format": 99}')
    with pytest.raises(StoreError, match="Upgrade"):
        Collection.load([tmp_path])
    with pytest.raises(StoreError, match="Upgrade"):
        store.create()
    assert "99" in store.marker.read_text()
