"""A worker process: errands come in on standard input, and events leave on standard output."""

import os
import pickle
import sys
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO, NoReturn

import torch

from bench.running.errand import Errand, Event


def serve(threads: int) -> NoReturn:
    torch.set_num_threads(threads)
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # The pipes are now out of the reach of a plug-in's `input` and `print`.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)

    def send(event: Event) -> None:
        try:
            outgoing.write(event.line())
            outgoing.flush()
        except BrokenPipeError:
            os._exit(0)

    errands: SimpleQueue[Errand] = SimpleQueue()
    Thread(target=_listen, args=(incoming, errands), daemon=True).start()
    while True:
        errands.get().run(send)


def _listen(incoming: BinaryIO, errands: SimpleQueue[Errand]) -> NoReturn:
    """The pipe closes however the parent ends, so a worker and its lock never outlive it."""
    try:
        while True:
            errands.put(pickle.load(incoming))
    finally:
        os._exit(0)
