from msgspec.structs import replace

from e2e.bench import results
from e2e.bench.results import Comparison, Measure


def comparison(load, ours, upstream):
    measures = {"ours": {"start_s": ours}, "upstream": {"start_s": upstream}}
    return Comparison(
        mode="nftables", load=load, services=1, endpoints=len(load), machine="", measures=measures
    )


def test_a_ratio_is_of_medians():
    found = comparison("10x5", Measure.of([1, 2, 90]), Measure.of([8]))
    assert list(found.lines())[-1].split() == ["start_s", "2", "(1", "to", "90)", "8", "4"]


def test_a_capped_run_gives_a_bound_and_so_does_its_ratio():
    found = comparison("10x5", Measure.of([2]), Measure.of([400], is_bound=True))
    assert list(found.lines())[-1].split() == ["start_s", "2", ">", "400", ">", "200"]
    found = comparison("10x5", Measure.of([400], is_bound=True), Measure.of([2]))
    assert list(found.lines())[-1].split()[-2:] == ["<", "0.005"]


def test_a_new_run_replaces_only_its_own_load(tmp_path):
    for load, seconds in (("100x5", 2), ("10x5", 2), ("100x5", 4)):
        results.save(tmp_path, comparison(load, Measure.of([seconds]), Measure.of([8])))
    ratios = [(each.load, each.ratios["start_s"]) for each in results.read(tmp_path)]
    assert ratios == [("10x5", 4), ("100x5", 2)]


def test_a_run_keeps_those_of_other_machines_and_contenders(tmp_path):
    first = comparison("10x5", Measure.of([2]), Measure.of([8]))
    alone = replace(first, measures={"ours": first.measures["ours"]})
    for each in (first, replace(first, machine="another"), alone, alone):
        results.save(tmp_path, each)
    kept = [(each.machine, list(each.measures)) for each in results.read(tmp_path)]
    assert kept == [("", ["ours", "upstream"]), ("", ["ours"]), ("another", ["ours", "upstream"])]


def test_ours_is_measured_in_floors():
    measures = {"ours": {"ms": Measure.of([3])}, "floor": {"ms": Measure.of([2])}}
    found = replace(comparison("10x5", Measure.of([1]), Measure.of([1])), measures=measures)
    assert list(found.lines())[-1].split() == ["ms", "3", "2", "1.5"]
