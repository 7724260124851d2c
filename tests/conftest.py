import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """Give the path of a file under BENCH_DATA_DIR, or skip the test where it is absent."""

    def locate(name):
        folder = os.environ.get("BENCH_DATA_DIR")
        if not folder or not (Path(folder) / name).exists():
            pytest.skip(f"needs {name} under BENCH_DATA_DIR")
        return Path(folder) / name

    return locate
