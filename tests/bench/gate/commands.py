"""Running the command line in this process."""

import contextlib
import io
from dataclasses import dataclass

import pytest

from bench.cli import main


@dataclass
class Ended:
    code: int
    text: str
    """Both streams, with each run of white space as one space."""


def command(*words):
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        pytest.raises(SystemExit) as left,
    ):
        main([str(word) for word in words])
    return Ended(left.value.code, " ".join(output.getvalue().split()))
