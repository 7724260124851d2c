import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from torchvision import datasets

from bench.data import DataSource, catalogue, describe, downloads, load
from bench.errors import BenchError, InputError
from tests.bench.data.publishers import PUBLISHERS, md5
from tests.bench.data.samples import assert_holds

WEB_PAGE = b"<!DOCTYPE html><title>Sign in to the network</title>"
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FETCH = """
import sys
from pathlib import Path
from bench.data.downloads import fetch
url, file, md5, root = sys.argv[1:]
fetch("cifar10", {Path(file): (url, md5)}, Path(root))
"""

each_download = pytest.mark.parametrize("name", PUBLISHERS)


def places_advised(read, name):
    with pytest.raises(BenchError, match=f"Could not download {name}") as failure:
        read(name)
    assert not isinstance(failure.value, InputError)
    advice = re.findall(r"save http://127\S+/(\S+) as (\S+)", str(failure.value))
    return {file: Path(place) for file, place in advice}


def put(place, content):
    place.parent.mkdir(parents=True, exist_ok=True)
    place.write_bytes(content)


@each_download
def test_native_format_is_downloaded_once_and_read(name, server, read, monkeypatch):
    arrays, server.files = PUBLISHERS[name](monkeypatch)
    dataset = read(name)
    assert_holds(dataset, arrays)
    assert not dataset.facts.official
    assert dataset.facts.settings == catalogue()[name].settings
    assert set(server.requests) == set(server.files)
    server.requests.clear()
    read("digits")  # takes its place in memory
    assert_holds(read(name), arrays)
    assert server.requests == []


@each_download
@pytest.mark.parametrize("answer", ["404", "web page"])
def test_failed_download_says_which_file_to_put_where(name, answer, server, read, monkeypatch):
    arrays, files = PUBLISHERS[name](monkeypatch)
    server.files = dict.fromkeys(files, WEB_PAGE) if answer == "web page" else {}
    places = places_advised(read, name)
    assert places.keys() == files.keys()
    for file, place in places.items():
        put(place, files[file])
    server.requests.clear()
    assert_holds(read(name), arrays)
    assert server.requests == []


@each_download
def test_archive_cut_by_an_earlier_download_is_replaced(name, server, read, monkeypatch):
    arrays, files = PUBLISHERS[name](monkeypatch)
    places = places_advised(read, name)
    for file, place in places.items():
        put(place, files[file][:-9])
    assert places_advised(read, name) == places
    assert all(place.read_bytes() == files[file][:-9] for file, place in places.items())
    server.files = files
    assert_holds(read(name), arrays)


@each_download
def test_describe_never_downloads(name, server, data_dir, monkeypatch):
    _, server.files = PUBLISHERS[name](monkeypatch)
    source = DataSource(name, data_dir)
    assert describe(source) == catalogue()[name]
    assert describe(source).fingerprint is None
    assert server.requests == []
    assert not data_dir.exists()
    assert load(source).facts == describe(source)


@pytest.mark.parametrize(
    ("name", "kind"), [("cifar10", datasets.CIFAR10), ("fashion-mnist", datasets.FashionMNIST)]
)
def test_folder_that_torchvision_unpacked_is_used(name, kind, server, read, data_dir, monkeypatch):
    arrays, server.files = PUBLISHERS[name](monkeypatch)
    kind(data_dir, download=True)
    for archive in data_dir.rglob("*.gz"):
        archive.unlink()
    server.files = {}
    assert_holds(read(name), arrays)


@pytest.mark.parametrize("kept_bytes", [0, 10, 1000])
def test_half_unpacked_idx_file_is_passed_over(kept_bytes, server, read, data_dir, monkeypatch):
    arrays, server.files = PUBLISHERS["fashion-mnist"](monkeypatch)
    datasets.FashionMNIST(data_dir, download=True)
    images = data_dir / "FashionMNIST/raw/t10k-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:kept_bytes])
    assert_holds(read("fashion-mnist"), arrays)


def test_other_idx_files_are_not_taken_for_fashion_mnist(read, data_dir, monkeypatch):
    with monkeypatch.context() as checksums:
        _, files = PUBLISHERS["fashion-mnist"](checksums)
    for file, content in files.items():
        put(data_dir / file, content)
    assert places_advised(read, "fashion-mnist").keys() == files.keys()


@pytest.mark.skipif(not DEBIAN_FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_debians_fashion_mnist_works_where_the_message_says(server, read):
    for file, place in places_advised(read, "fashion-mnist").items():
        shutil.copy(DEBIAN_FASHION / file, place)
    server.requests.clear()
    dataset = read("fashion-mnist")
    assert dataset.facts.official
    assert dataset.mean + dataset.std == pytest.approx((0.2860, 0.3530), abs=1e-4)  # as published
    assert describe(DataSource("fashion-mnist", DEBIAN_FASHION)) == dataset.facts
    assert server.requests == []


def test_silent_server_ends_in_advice(server, read, monkeypatch):
    _, server.files = PUBLISHERS["cifar10"](monkeypatch)
    monkeypatch.setattr(downloads, "_SILENCE_SECONDS", 0.1)
    server.flowing.clear()
    assert places_advised(read, "cifar10").keys() == server.files.keys()


@pytest.mark.parametrize("killed", [False, True])
def test_second_process_waits_for_the_first(killed, server, read, data_dir, monkeypatch):
    arrays, server.files = PUBLISHERS["cifar10"](monkeypatch)
    [(file, content)] = server.files.items()
    server.flowing.clear()
    command = [sys.executable, "-c", FETCH, server.url + file, file, md5(content), data_dir]
    with subprocess.Popen(command) as first, ThreadPoolExecutor() as pool:
        try:
            while not (data_dir / file).exists():
                assert first.poll() is None
                time.sleep(0.02)
            requests = len(server.requests)
            second = pool.submit(read, "cifar10")
            wait([second], timeout=0.5)
            assert len(server.requests) == requests
            if killed:
                first.kill()
        finally:
            server.flowing.set()
        assert_holds(second.result(), arrays)
    assert (len(server.requests) > requests) == killed
