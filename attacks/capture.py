"""Steps captured as CUDA graphs, so that the host launches a whole step with one call."""

import warnings
from collections.abc import Callable

import torch

Step = Callable[[], None]


class Graphs:
    """Graphs on one GPU that share their working memory, and so are replayed one at a time."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()

    def capture(self, step: Step) -> Step:
        """Run `step` once, and return a function that repeats its kernels without its Python.

        The step must read and write the same tensors at every call. If it waits for the device,
        it raises RuntimeError, perhaps after some of its writes.
        """
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            # A wait is found in this rehearsal, since a capture that fails can spoil the stream.
            before = torch.cuda.get_sync_debug_mode()
            with warnings.catch_warnings(action="ignore"):  # torch calls it a prototype.
                torch.cuda.set_sync_debug_mode("error")
            try:
                step()
            finally:
                torch.cuda.set_sync_debug_mode(before)
                main.wait_stream(self.stream)
            with torch.cuda.graph(graph, self.pool, self.stream, "thread_local"):
                step()
        return graph.replay
