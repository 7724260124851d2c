"""No option can be forgotten: each reaches the command line, the API and the manual."""

import inspect
from pathlib import Path

import pytest

import bench
from bench.config.options import options_of
from bench.config.request import EvalRequest, Placement, TrainRequest

ONLY_ON_THE_COMMAND_LINE = {"--launcher", "--slurm", "--compile/--no-compile", "--dry-run"}
ARGUMENTS = {"--set": "settings", "MODEL": "model"}


@pytest.mark.parametrize("kind", [TrainRequest, EvalRequest, Placement])
def test_every_field_is_an_option_that_the_manual_names(kind):
    assert set(options_of(kind)) == {
        n for n, field in kind.model_fields.items() if field.description
    }
    assert set(options_of(kind)) == set(kind.model_fields)
    manual = (Path(__file__).parents[3] / "docs" / "commands.md").read_text("utf-8")
    flags = [option.flag.split("/")[0] for option in options_of(kind).values()]
    assert [flag for flag in flags if flag not in manual] == []


@pytest.mark.parametrize(("name", "kind"), [("run", TrainRequest), ("evaluate", EvalRequest)])
def test_every_option_is_an_argument_that_a_docstring_explains(name, kind):
    function = getattr(bench, name)
    flags = {option.flag for cls in (kind, Placement) for option in options_of(cls).values()}
    expected = {
        ARGUMENTS.get(flag, flag.removeprefix("--").replace("-", "_"))
        for flag in flags - ONLY_ON_THE_COMMAND_LINE
    }
    assert set(inspect.signature(function).parameters) == expected | {"quiet"}
    explained = function.__doc__ + bench.run.__doc__
    assert [argument for argument in expected if f" {argument}: " not in explained] == []
