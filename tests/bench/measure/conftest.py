import pytest

import bench
from reports.records import profiles_of
from reports.records.collection import Collection


@pytest.fixture
def measure(tmp_path):
    """Measure a live model through the public API, and return the stored record of this kind."""

    def measure(kind, model, dataset, out="runs", rule=None, options=None, **settings):
        name = kind.model_fields["method"].default
        bench.evaluate(
            model,
            dataset=dataset,
            attack=name,
            rule=rule,
            settings={f"{name}.{key}": value for key, value in settings.items()},
            out=tmp_path / out,
            **{"preset": "paper", "device": "cpu", "quiet": True} | (options or {}),
        )
        records = profiles_of(kind, Collection.load([tmp_path / out]).profiles)
        return max(records, key=lambda record: record.provenance.created)

    return measure
