"""Where our own time goes, by kind of operation, or by stage of a suite."""

import time
from collections import Counter

import torch
from torch.profiler import ProfilerActivity, profile

from bench.config.presets import find_preset
from bench.config.request import EvalRequest
from bench.plan.given import plan_given
from bench.store.cache import Store

KINDS = {"convolution": "convolutions", "batch_norm": "batch norm", "CompiledFx": "fused kernels"}


def where_time_goes(work, device):
    """Shares of the wall time on a CPU; of the kernels' time on a GPU."""
    gpu = device.type == "cuda"
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * gpu]
    with profile(activities=activities) as profiler:
        started = time.perf_counter()
        work()
        wall = time.perf_counter() - started
    seconds = Counter()
    for event in profiler.key_averages():
        if event.device_type == torch.autograd.DeviceType.CPU:
            kind = next((kind for word, kind in KINDS.items() if word in event.key), "the rest")
            own = event.self_device_time_total if gpu else event.self_cpu_time_total
            seconds[kind] += own / 1e6
    if not gpu:
        seconds["the rest"] += wall - seconds.total()
    return {kind: round(spent / seconds.total(), 2) for kind, spent in seconds.most_common()}


def seconds_by_stage(out, **request):
    """Of the worst cases of a finished `bench eval`, summed over its budgets."""
    store, seconds = Store(out), Counter()
    (evaluation,) = plan_given(EvalRequest.of(**request), find_preset("paper"), store)
    for unit in (unit for row in evaluation.rows if row.suite for unit in row.attacks):
        seconds[unit.method.name] += unit.read(store)[0].seconds
    return {stage: round(spent) for stage, spent in seconds.items()}
