import shlex
import shutil

import pytest

import bench
from bench.store.cache import Store
from reports.records.collection import Collection
from tests.bench.faults import scenario
from tests.bench.gate.commands import command

UNFINISHED = "units/checkpoints/0123456789abcdef.safetensors"


def gone(out, *flags):
    before = scenario.contents(out)
    assert command("clean", "--out", out, *flags).code == 0
    return {
        p.as_posix() for p in before.keys() - scenario.contents(out).keys() if p.stem != "store"
    }


def names(out, pattern):
    return {path.relative_to(out).as_posix() for path in out.glob(pattern)}


def test_the_list_names_each_model_and_adds_up_the_space(finished):
    text = command("store", "--out", finished).text
    assert all(key in text for key in Collection.load([finished]).models)
    files = [
        *finished.glob("records/*/*"),
        *finished.glob("units/*/*"),
        *finished.glob("samples/*"),
    ]
    assert f"all {len(files)} {sum(path.stat().st_size for path in files) / 1e6:.1f}" in text


def test_by_default_only_the_cheap_and_the_stale_go(finished, saves):
    done = min(finished.glob("units/members/*")).name
    stale = {
        f"units/checkpoints/{done}",
        "units/members/.0123456789abcdef.safetensors.0a1b2c3d.partial",
        "samples/0123456789abcdef.npz",
    }
    for name in [*stale, UNFINISHED, "samples/mine.npz", "notes.partial"]:
        (finished / name).write_bytes(b"x")
    expected = stale | names(finished, "units/precomputed/*")
    assert not gone(finished, "--dry-run")
    assert gone(finished) == expected
    scenario.run(finished)
    assert not saves


def test_outcomes_on_weights_that_no_model_has_are_stale(finished):
    model = next(m for m in Collection.load([finished]).models.values() if m.label == "adp")
    record, outcomes = finished / f"records/models/{model.id}.json", "units/outcomes/*"
    before = names(finished, outcomes)
    record.write_text("{")
    assert not gone(finished) & before, "a damaged record is made again from them"
    record.unlink()
    assert len(gone(finished) & before) == len(before) // 2


def test_freeing_the_weights_keeps_every_result(undisturbed, finished, saves):
    rows = bench.results(finished)
    (finished / UNFINISHED).write_bytes(b"x")
    units = names(finished, "units/*/*")
    assert gone(finished, "--weights") == units
    assert "freed" in command("store", "--out", finished).text
    scenario.run(finished)
    assert not saves
    assert bench.results(finished).equals(rows)
    scenario.run(finished, eps=0.1)
    assert scenario.substance(finished)[1] == undisturbed.substance[1]


def test_the_advice_for_freed_weights_brings_them_back(undisturbed, finished, no_report):
    gone(finished, "--weights")
    with pytest.raises(bench.InputError, match="trains them again") as refusal:
        bench.load_ensemble("adp", out=finished)
    assert command(*shlex.split(str(refusal.value).partition(": bench ")[2])).code == 0
    assert len(bench.load_ensemble("adp", out=finished).members) == 2
    assert scenario.substance(finished)[1:] == undisturbed.substance[1:]


def test_force_does_all_the_work_again_and_once(undisturbed, finished, saves):
    scenario.run(finished, force=True)
    assert saves == undisturbed.saves
    assert scenario.substance(finished) == undisturbed.substance


def test_force_on_a_stored_run_attacks_again_and_keeps_its_weights(finished, saves):
    options = {"dataset": "digits", "preset": "smoke", "attack": "clean", "out": finished}
    bench.evaluate("adp", force=True, quiet=True, **options)
    assert {name.partition("/")[0] for name in saves} - {"checkpoints"} == {"outcomes"}
    assert bench.load_ensemble("adp", out=finished)


def test_nothing_goes_while_a_command_is_between_two_units(finished):
    store = Store(finished)
    with store.lock("0123456789abcdef", "a unit"):
        pass
    assert command("clean", "--out", finished).code == 1
    assert names(finished, "units/precomputed/*")
    del store
    assert gone(finished)


def test_a_finished_call_leaves_the_store_free(finished):
    scenario.run(finished, eps=0.1)
    bench.load_ensemble("adp", out=finished)
    assert gone(finished)


@pytest.mark.parametrize("flags", [[], ["--weights"]])
def test_a_folder_that_is_no_store_is_left_alone(finished, flags):
    shutil.rmtree(finished / "records")
    (finished / "store.json").unlink()
    before = scenario.contents(finished)
    assert command("clean", "--out", finished, *flags).code == 2
    assert scenario.contents(finished) == before
