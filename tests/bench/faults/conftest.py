import shutil
from collections import Counter
from types import SimpleNamespace

import pytest

from bench.measure import chunked
from bench.store.cache import Store
from tests.bench.faults import scenario


def note_saves(patch):
    saves, save = Counter(), Store.save

    def noted(self, path, *rest):
        save(self, path, *rest)
        saves[f"{path.parent.name}/{path.name}"] += 1

    patch.setattr(chunked, "MAX_CHUNK", scenario.CHUNK)
    patch.setattr(Store, "save", noted)
    return saves


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    with pytest.MonkeyPatch.context() as patch:
        saves = note_saves(patch)
        scenario.run(out)
    return SimpleNamespace(out=out, saves=saves, substance=scenario.substance(out))


@pytest.fixture
def saves(undisturbed, monkeypatch):
    """How often this test's process has saved each unit and checkpoint."""
    return note_saves(monkeypatch)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def finished(undisturbed, saves, out):
    return shutil.copytree(undisturbed.out, out)
