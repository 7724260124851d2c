import bench
from tests.reports.factory import make_benchmark, write_store


def test_a_report_of_5000_results(benchmark, record, tmp_path):
    write_store(tmp_path, *make_benchmark(seeds=range(29)))
    assert len(bench.results(tmp_path)) >= 5000
    benchmark.pedantic(bench.report, (tmp_path,))
    record(seconds=round(benchmark.stats.stats.median, 1))
