import errno
import os
import random
import signal
import time
from pathlib import Path

import pytest

from tests.bench.faults import scenario
from tests.bench.gate.commands import command


def test_a_disk_that_fills_at_every_write_costs_no_epoch_and_no_chunk(
    undisturbed, saves, out, monkeypatch
):
    write, room = Path.write_bytes, 0

    def filling(path, content):
        nonlocal room
        if not room:
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # Samples are written along with their record, and each try notes its command anew.
        room -= path.parent.name not in ("samples", "commands")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", filling)
    failures = []
    while len(failures) < 3 * undisturbed.saves.total():
        room = 1
        try:
            scenario.run(out)
            break
        except OSError as error:
            failures.append(error.errno)
    assert failures.count(errno.ENOSPC) > undisturbed.saves.total()
    assert saves == undisturbed.saves
    assert scenario.substance(out) == undisturbed.substance
    assert not list(out.rglob("*.partial"))


def test_a_write_that_the_system_refuses_is_a_message(undisturbed, saves, out):
    assert scenario.end(scenario.start(out, size_limit=50_000)) == 1
    assert "Nothing that was finished is lost" in scenario.log(out)
    assert "Traceback" not in scenario.log(out)
    scenario.run(out)
    assert scenario.substance(out) == undisturbed.substance


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_says_so_and_goes_on(undisturbed, saves, out, number):
    process = scenario.start(out)
    scenario.wait_for_saves(process, out, 2)
    os.kill(process.pid, number)
    assert scenario.end(process) == 128 + number
    assert "The same command goes on" in scenario.log(out)
    assert "Traceback" not in scenario.log(out)
    scenario.run(out)
    assert saves + scenario.saves(out) <= undisturbed.saves
    assert scenario.substance(out) == undisturbed.substance


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_random_moments_lose_nothing(undisturbed, saves, out, kills):
    rng, total = random.Random(kills), undisturbed.saves.total()
    kept = {}
    for moment in sorted(rng.sample(range(1, total), kills)):
        process = scenario.start(out)
        scenario.wait_for_saves(process, out, moment)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        assert scenario.end(process) == -signal.SIGKILL
        now = scenario.contents(out)
        assert kept.items() <= now.items()
        lasting = {"members", "precomputed", "outcomes", "models", "results"}
        kept = {p: now[p] for p in now if p.parent.name in lasting and p.suffix != ".partial"}
    scenario.run(out)
    assert saves + scenario.saves(out) <= undisturbed.saves
    assert scenario.substance(out) == undisturbed.substance


def test_what_a_killed_command_left_half_written_is_swept_by_the_next(saves, out):
    process = scenario.start(out)
    scenario.wait_for_saves(process, out, 1)
    process.kill()
    scenario.end(process)
    (out / "units/checkpoints/.0123456789abcdef.safetensors.0a1b2c3d.partial").write_bytes(b"x")
    scenario.run(out)
    assert not list(out.rglob("*.partial"))


def test_two_commands_share_the_work_and_clean_keeps_off(undisturbed, out):
    processes = [scenario.start(out), scenario.start(out)]
    scenario.wait_for_saves(processes[0], out, 2)
    cleaning = command("clean", "--weights", "--out", out)
    assert [scenario.end(process) for process in processes] == [0, 0], scenario.log(out)
    assert (cleaning.code, "nothing was freed" in cleaning.text) == (1, True)
    assert scenario.saves(out) == undisturbed.saves
    assert scenario.substance(out) == undisturbed.substance
