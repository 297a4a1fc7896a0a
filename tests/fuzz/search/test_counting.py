import json
from dataclasses import replace

from support import case

from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.run import Run, Tally
from poolfuzz.fuzz.runtime.verdict import PASS, Verdict
from poolfuzz.fuzz.search.counting import count_call
from poolfuzz.fuzz.search.problems import of_search

POOL = ("max_pool2d", {"kernel_size": [2, 3], "stride": 4})


def counted(*cases, verdict=PASS):
    tally = Tally()
    for each in cases:
        count_call(tally, Plan(each), [verdict])
    return tally


def test_every_operator_of_a_program_is_credited_once():
    flip = ("transpose", {"dim0": 1, "dim1": 2})
    tally = counted(case([1, 5, 6], flip, POOL, flip, ("square", {})))
    assert tally.ops == {op: {"pass": 1} for op in ("transpose", "max_pool2d", "square")}


def test_an_invalid_call_is_no_pass_and_the_steps_after_it_did_not_run():
    tally = counted(case([1, 5, 6], ("max_pool2d", {"kernel_size": -7}), ("square", {})))
    assert tally.ops == {"max_pool2d": {"refused": 1}}
    assert (tally.ranges, tally.invalid_ranges["argument kernel_size"]) == ({}, [-7, -7])


def test_ranges_name_each_size_and_each_argument_that_holds_integers():
    sliced = case([4], ("index", {"key": "-3:9"}), ("square", {}))
    assert counted(case([7, 2, 5, 6], POOL), case([3, 9, 4], POOL), sliced).ranges == {
        **{"batch": [7, 7], "channels": [2, 3], "height": [5, 9], "width": [4, 6]},
        **{"elements": [4, 420], "dimensions": [1, 4], "steps": [1, 2]},
        **{"argument kernel_size": [2, 3], "argument stride": [4, 4], "argument key": [-3, 9]},
    }


def test_what_was_unsupported_reached_nothing():
    tally = counted(case([1, 5, 6], POOL), verdict=Verdict("unsupported"))
    assert (tally.ranges, tally.comparisons) == ({}, 0)


def test_ranges_unite_and_are_stored_exactly_past_64_bits():
    tally = Tally(ranges={"width": [3, 2**64 + 1]})
    tally.add(Tally(ranges={"width": [-(2**63) - 1, 4], "batch": [1, 1]}))
    stored = json.dumps(Run("a", "", 1, backends={"b": tally}).to_json())
    assert Run.from_json(json.loads(stored)).backends["b"].ranges == {
        "width": [-(2**63) - 1, 2**64 + 1],
        "batch": [1, 1],
    }


def test_a_search_without_a_valid_program_says_what_was_compared_instead():
    def said(tally, **counts):
        (reason,) = of_search(replace(tally, **counts), compiles=False, may_be_slow=True)
        return reason

    mutated = counted(case([1, 5, 6], POOL))
    assert said(mutated, programs=3, unsupported=3) == (
        "only mutations or invalid calls were compared: every valid program was unsupported"
    )
    assert said(Tally(), programs=3) == "nothing was compared: no valid program was drawn"
    assert said(Tally()) == "nothing was compared: no program was run"
