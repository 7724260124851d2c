import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from torchvision import datasets

from bench.data import DataSource, downloads, load


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        if (body := self.server.files.get(name)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        try:
            self.wfile.write(body[: len(body) // 2])
            self.server.flowing.wait()
            self.wfile.write(body[len(body) // 2 :])
        except ConnectionError:  # torchvision hangs up after looking for a redirect
            pass

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A loopback server of `files`, to which every download address points.

    Clearing `flowing` stalls each response halfway.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = url = f"http://127.0.0.1:{server.server_port}/"
        server.files, server.requests, server.flowing = {}, [], threading.Event()
        server.flowing.set()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for cifar in (datasets.CIFAR10, datasets.CIFAR100):
            monkeypatch.setattr(cifar, "url", url + cifar.filename)
        splits = datasets.SVHN.split_list.items()
        local = {split: [url + file, file, md5] for split, (_, file, md5) in splits}
        monkeypatch.setattr(datasets.SVHN, "split_list", local)
        monkeypatch.setattr(datasets.FashionMNIST, "mirrors", [url])
        monkeypatch.setattr(downloads, "TINY_IMAGENET_URL", f"{url}tiny-imagenet-200.zip")
        threading.Thread(target=server.serve_forever, args=[0.001], daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def read(data_dir):
    return lambda dataset, **options: load(DataSource(str(dataset), data_dir, **options))
