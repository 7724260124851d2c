"""Train the two small members that the gate attacks. Follow it with `run.py --update`."""

import shutil
import tempfile
from pathlib import Path

import bench
from reports.records.collection import Collection

with tempfile.TemporaryDirectory() as out:
    settings = {"train.images": 0}
    bench.run("vanilla", members=2, preset="smoke", settings=settings, attack="clean", out=out)
    (model,) = Collection.load([Path(out)]).models.values()
    for number, key in enumerate(model.units, start=1):
        unit = Path(out, "units", "members", f"{key}.safetensors")
        shutil.copyfile(unit, Path(__file__).with_name(f"member-{number}.safetensors"))
