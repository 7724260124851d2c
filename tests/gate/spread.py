"""Measure how far our gate's numbers move with the thread count and the CPU's instructions.

Writes each model's widest ranges over the variants below to spread.json, in a few minutes.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from bench.gate.measured import gated_models
from reports.records import TRANSFER_MATRIX
from reports.records.collection import Collection

HERE = Path(__file__).parent
VARIANTS = [
    {"OMP_NUM_THREADS": "1"},
    {"OMP_NUM_THREADS": "2"},
    {"OMP_NUM_THREADS": "1", "ATEN_CPU_CAPABILITY": "default"},
    {"OMP_NUM_THREADS": "1", "ONEDNN_MAX_CPU_ISA": "AVX", "MKL_CBWR": "COMPATIBLE"},
    {"OMP_NUM_THREADS": "2", "ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"},
]
MEASURE = "import run, sys; [part(f'{sys.argv[1]}/{name}') for name, part in run.PARTS.items()]"


def main():
    values = defaultdict(list)
    for variant in VARIANTS:
        with tempfile.TemporaryDirectory() as out:
            # Waiting threads that spin would starve a busy machine.
            environment = os.environ | variant | {"OMP_WAIT_POLICY": "passive"}
            command = [sys.executable, "-c", MEASURE, out]
            subprocess.run(command, cwd=HERE, env=environment, check=True)
            for store in Path(out).iterdir():
                for entry in gated_models(Collection.load([store])):
                    for name, value in entry.measures.items():
                        values[store.name, name, entry.label, ""].append(value)
                    for score in entry.results:
                        name = "transfer" if score.attack == TRANSFER_MATRIX else "accuracy"
                        values[store.name, name, entry.label, score.title].append(score.percent)
    widest = {}
    for (part, name, label, _), seen in sorted(values.items()):
        by_label = widest.setdefault(part, {}).setdefault(name, {})
        by_label[label] = max(by_label.get(label, 0), round(max(seen) - min(seen), 4))
    (HERE / "spread.json").write_text(json.dumps(widest, indent=2) + "\n")


if __name__ == "__main__":
    main()
