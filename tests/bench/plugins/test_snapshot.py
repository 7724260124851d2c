"""What makes a plug-in another plug-in, and what does not."""

import linecache
import subprocess
import sys
import types
from pathlib import Path

import pytest
from torch import nn

import bench
from bench.models.architecture import REGISTRY
from tests.bench.support import row, run

HEAD = "import functools, torch\nfrom torch import nn\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def origin_of(text, **others):
    for name, content in others.items():
        write(f"elsewhere/{name}.py", HEAD + content)
    sys.path.append(str(Path("elsewhere").resolve()))
    write("mine/plug.py", HEAD + text)
    return REGISTRY.find("mine/plug.py:net")


# In each, a change of WIDTH changes what `net` does.
REACHED = {
    "its body": "def net(s, k): return WIDTH",
    "a constant": "W = WIDTH\ndef net(s, k): return W",
    "a default": "W = WIDTH\ndef net(s, k, w=W): return w",
    "a closure": "def of(w):\n def net(s, k): return w\n return net\nnet = of(WIDTH)",
    "a partial": "def of(s, k, w): return w\nnet = functools.partial(of, w=WIDTH)",
    "a helper's helper": "def a(): return b()\ndef b(): return a() + WIDTH\ndef net(s, k): a()",
    "a comprehension": "W = WIDTH\ndef net(s, k): return [W for _ in s]",
    "a base class": "class A(nn.Module):\n def forward(s): return WIDTH\nclass net(A): pass",
    "a class attribute": "class net(nn.Module):\n w = WIDTH",
    "a constructor": "class net(nn.Module):\n def __init__(s): super().__init__(); s.w = WIDTH",
    "a property": "class net:\n @property\n def w(s): return WIDTH",
    "a decorated helper": "@torch.no_grad()\ndef a(): return WIDTH\ndef net(s, k): a()",
    "a cached helper": "@functools.cache\ndef a(): return WIDTH\ndef net(s, k): a()",
    "one lambda of two": "a = [lambda: 1, lambda: 256][WIDTH > 1]\ndef net(s, k): a()",
    "a tensor": "T = torch.full((2,), WIDTH).bfloat16()\ndef net(s, k): return T",
    "an array": "import numpy\nA = numpy.zeros(WIDTH)\ndef net(s, k): return A",
    "a module": "M = nn.Dropout(1 / WIDTH)\ndef net(s, k): return M",
    "a set": "S = {'a', 'b', WIDTH}\ndef net(s, k): return S",
    "a pattern": "import re\nP = re.compile('WIDTH')\ndef net(s, k): return P",
    "a library's class": "A = nn.ReLU if WIDTH > 1 else nn.Tanh\ndef net(s, k): return A",
    "a library's function": "a = torch.relu if WIDTH > 1 else torch.tanh\ndef net(s, k): a()",
    "a dataclass": "import dataclasses\n@dataclasses.dataclass\nclass C:\n"
    " w: list = dataclasses.field(default_factory=lambda: [WIDTH])\ndef net(s, k): C()",
    "a named tuple": "import typing\nclass C(typing.NamedTuple):\n w: int = WIDTH\n"
    "def net(s, k): C()",
    "a pydantic model": "import pydantic\nclass C(pydantic.BaseModel):\n w: int = WIDTH\n"
    "def net(s, k): C()",
    "an enum": "import enum\nclass E(enum.Enum):\n A = WIDTH\ndef net(s, k): E.A",
    "an argument": "import argparse\nargs = argparse.Namespace(w=WIDTH)\ndef net(s, k): args.w",
    "code from a text": "exec('def a(): return WIDTH')\ndef net(s, k): a()",
    "a computed name": "W = WIDTH\ndef net(s, k): return globals()[s]",
}


@pytest.mark.parametrize("text", REACHED.values(), ids=REACHED)
def test_all_that_the_code_reaches_counts(text):
    narrow, wide, again = (
        origin_of(text.replace("WIDTH", width) + rest)
        for width, rest in (("1", ""), ("256", ""), ("1", "\n# A comment."))
    )
    assert narrow.source == again.source != wide.source
    assert not narrow.snapshot.obstacles


@pytest.mark.parametrize(
    "text",
    [
        "from far import Base\nclass net(Base): pass",
        "import far\ndef net(s, k): return far.W",
        "import far\ndef net(s, k): return getattr(far, s)",
    ],
)
def test_a_module_in_another_folder_counts_and_is_imported_again(text):
    far = "W = {}\nclass Base:\n def forward(s): return W"
    sources = [origin_of(text, far=far.format(width)).source for width in (1, 2, 1)]
    assert sources[0] == sources[2] != sources[1]


def test_comments_layout_and_the_rest_of_the_script_do_not_count():
    plain = origin_of(
        "import argparse, far\nargs = argparse.Namespace(w=1, out='a')\nk = 1\n"
        "def net(s, k): return nn.Linear(args.w, k + far.W)",
        far="W = 1",
    )
    assert plain == origin_of(
        "import argparse, far, json\nargs = argparse.Namespace(w=1, out='a')\nk = 2\n"
        "def net(s, k):\n    return nn.Linear(\n"
        "        args.w,  # a comment\n        (k + far.W),\n    )\n"
        "def plot(): pass\nif __name__ == '__main__': plot()",
        far="W = 1  # a comment",
    )


def test_a_configuration_that_is_read_on_import_counts():
    sources = set()
    for width in "12":
        write("width.txt", width)
        text = "import pathlib\nW = pathlib.Path('width.txt').read_text()\ndef net(s, k): W"
        sources.add(origin_of(text).source)
    assert len(sources) == 2


def test_an_installed_library_counts_by_its_version():
    from bench.plugins import snapshot

    sources = []
    sys.path.append(str(Path("site-packages").resolve()))
    for version, text in (("1.0", "A = 1"), ("1.0+cpu", "A = 2"), ("1.1", "A = 2")):
        write("site-packages/theirs.py", text)
        write("site-packages/theirs-0.dist-info/METADATA", f"Name: theirs\nVersion: {version}\n")
        write("site-packages/theirs-0.dist-info/top_level.txt", "theirs")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(snapshot, "_owners", lambda: {"theirs": ["theirs"]})
            snapshot._version.cache_clear()
            sources.append(origin_of("import theirs\ndef net(s, k): theirs.A").source)
    assert sources[0] == sources[1] != sources[2]


PORTABLE = """
import dataclasses, enum, functools, math, os, typing
from pathlib import Path
from math import sqrt
HERE, NAMES = Path(__file__).parent / "data", {"a", "b", "c"}
class Kind(enum.Enum):
    A = 1
class Pair(typing.NamedTuple):
    a: int = 1
@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 3
    def __call__(self): return f"{self.width:>{self.width}} {Kind.A!r}"
@functools.cache
def helper(x): return [sqrt(y) + math.pi for y in x if y in {1, 2}]
class net(Config):
    def __init__(self, s, k):
        import json
        super().__init__()
        self.parts = helper(s), HERE, NAMES, Pair(), os.path.normpath("."), lambda z: z + k
"""


def test_the_digest_is_the_same_in_any_folder_and_any_process():
    for folder in ("here", "there"):
        write(f"{folder}/plug.py", PORTABLE)
    script = (
        "from bench.plugins.registry import Registry\n"
        "print(Registry('', '', {}).find('there/plug.py:net').source)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert REGISTRY.find("here/plug.py:net").source == printed.strip()


def of_width(width):
    def net(shape, classes):
        layers = nn.Linear(64, width), nn.ReLU(), nn.Linear(width, classes)
        return nn.Sequential(nn.Flatten(), *layers)

    return net


def clean(arch, out="runs", **options):
    frame = run(out, arch=arch, members=1, attack="clean", images=200, **options)
    return row(frame, "clean").accuracy


def test_a_sweep_over_a_closure_keeps_each_ones_own_result():
    narrow, wide = clean(of_width(1)), clean(of_width(256))
    assert narrow < 0.3 < 0.8 < wide == clean(of_width(256), "empty")
    assert sorted(bench.results().accuracy) == [narrow, wide]


def test_a_class_edited_in_a_notebook_is_trained_again(monkeypatch):
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def cell(text):
        name = f"<cell-{hash(text)}>"
        monkeypatch.setitem(linecache.cache, name, (0, None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), vars(notebook))

    net = (
        f"{HEAD}class Net(nn.Sequential):\n def __init__(s, k): super().__init__("
        "nn.Flatten(), nn.Linear(64, W), nn.ReLU(), nn.Linear(W, k))"
    )
    cell(net.replace("W", "1"))
    cell("def arch(shape, classes): return Net(classes)")
    assert clean(notebook.arch) < 0.3
    cell(net.replace("W", "256"))
    assert clean(notebook.arch) == clean(of_width(256), "empty")


MLP = HEAD + (
    "WIDTH = 64\ndef net(shape, classes):\n"
    "    layers = nn.Linear(64, WIDTH), nn.ReLU(), nn.Linear(WIDTH, classes)\n"
    "    return nn.Sequential(nn.Flatten(), *layers)\n"
)
RUN = "run --defense vanilla --members 1 --preset smoke --images 100"
EVAL = "eval vanilla --dataset digits --preset smoke --images 100 --attack fgsm"


def test_a_worker_runs_a_module_as_the_script_has_changed_it(monkeypatch):
    write("patched_parts.py", MLP)
    monkeypatch.syspath_prepend(".")
    import patched_parts

    patched_parts.WIDTH = 1
    assert clean(patched_parts.net, workers=2) < 0.3


def test_a_worker_refuses_a_module_that_was_edited_meanwhile(monkeypatch):
    origin = origin_of("import far\ndef net(s, k): far.W", far="W = 1")
    write("elsewhere/far.py", "W = 2")
    monkeypatch.setattr("bench.plugins.registry._loaded", {})  # As in a new process.
    with pytest.raises(bench.BenchError, match=r"far\.py changed while"):
        REGISTRY.load(origin)


def test_a_plug_in_is_one_thing_however_typed_and_after_a_move(cli, no_report, monkeypatch):
    attack = "import bench\nclass At(bench.Attack):\n def run(self, problem): return problem.x\n"
    defense = "class De(bench.Defense): pass\n"
    write("project/a.py", MLP + attack + defense)

    def command(file, out):
        parts = f"--defense {file}:De --arch {file}:net --attack {file}:At"
        return cli(f"run {parts} --members 1 --preset smoke --out {out}").out

    assert "train De" in command("./project/a.py", "project/runs")
    ids = set(bench.results("project/runs").id)
    assert "train De" not in command(Path("project/a.py").resolve(), "project/runs")
    monkeypatch.chdir(Path("project").rename("moved"))
    assert "train De" not in command("a.py", "runs")
    assert set(bench.results().id) == ids


def test_other_code_is_never_served_or_filed_as_the_trained_ensemble(cli, no_report):
    write("a.py", MLP)
    cli(f"{RUN} --arch a.py:net --attack fgsm")
    trained = bench.results()
    write("a.py", MLP.replace("ReLU()", "Hardshrink(3.0)"))
    cli(f"{EVAL},pgd --arch a.py:net")
    other = row(bench.results(), "clean", label="vanilla (other code)")
    assert other.accuracy < row(trained, "clean").accuracy - 0.3
    assert "other-code" in other.warnings
    with pytest.warns(UserWarning, match="not known to be"):
        bench.load_ensemble("vanilla", arch="a.py:net")

    write("b.py", MLP + "# The same code, in another file.\n")
    assert "[1/" not in cli(f"{EVAL} --arch b.py:net").out
    rows = bench.results()
    assert rows[rows.label == "vanilla"].reset_index(drop=True).equals(trained)

    assert "not as the built-in" in cli(f"{EVAL} --arch small-cnn", code=2).err
    write("a.py", MLP.replace("WIDTH = 64", "WIDTH = 3"))
    assert "do not fit a.py:net" in cli(f"{EVAL} --arch a.py:net", code=2).err


def test_a_built_in_run_refuses_another_built_in(cli, no_report):
    cli(f"{RUN} --attack clean --arch resnet20")
    assert "trained as resnet20-narrow" in cli(f"{EVAL} --arch resnet32-narrow", code=2).err
