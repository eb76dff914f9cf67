"""Rule 10, and the machine that the advice names. One fleet holds all the cases."""

import pytest

from support.scenario import Scenario, cur_line

P4D_PER_GPU = 21.957642 / 8
L4_PER_HOUR = 0.8048
L4_KERNEL_SLOWDOWN = (312 / 121 + 1555 / 300) / 2


def saved_share(busy):
    return 1 - L4_PER_HOUR * (1 - busy + busy * L4_KERNEL_SLOWDOWN) / P4D_PER_GPU


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("sizes"))

    def case(name, util=40, mib=14_000, working=1, minutes=120, has_run=True, **run):
        for start in (0, 60):
            line = cur_line(start, cost="80", resource=f"i-{name}", tags={"user_name": name})
            scenario.add("cur.csv", line)
        if has_run:
            scenario.run(name, 0, minutes, host=name, team=name, **run)
        scenario.samples(0, minutes, util, range(working), name, every=2, mem_used_mib=mib)
        scenario.samples(0, minutes, 0, range(working, 8), name, every=2, mem_used_mib=0)

    case("finetune")
    case("spike")
    scenario.samples(61, 62, 40, host="spike", mem_used_mib=30_000)
    case("margin", mib=19_500)
    case("busy", util=95)
    case("brief", minutes=50)
    case("blind", mib=None)
    case("starved", util=20)
    case("pair", working=2, util=45)
    case("all-eight", working=8, mib=30_000)
    case("service", kind="inference")
    case("sweep", sweep="lr")
    case("oom", outcome="gpu_oom", checkpoint=110)
    case("unrecorded", has_run=False)
    scenario.machine(2, host="neocloud", gpu_model="A100 40GB")
    scenario.run("neocloud", 0, 120, host="neocloud")
    scenario.samples(0, 120, 40, host="neocloud", every=2, mem_used_mib=14_000)
    return scenario.analyze()


def test_a_small_fine_tune_has_seven_unused_gpus_and_an_oversized_one(fleet):
    assert fleet.totals("category, reason, confidence", "host = 'finetune'") == pytest.approx(
        {
            ("over_provisioning", "unused_gpu", "measured"): 140,
            ("over_provisioning", "oversized_gpu", "estimated"): 20 * saved_share(0.4),
            ("productive", "no_waste_found", "measured"): 20 * (1 - saved_share(0.4)),
        },
        abs=1e-4,
    )


def test_the_rule_fires_only_where_a_smaller_rentable_card_would_have_done(fleet):
    # The others: a spike or the margin needs more memory, the slower card eats the saving, the
    # run is short or ran out of memory, its memory is unknown, or the provider has no such shape.
    assert set(fleet.totals("host, category", "reason = 'oversized_gpu'")) == {
        ("finetune", "over_provisioning"),
        ("sweep", "over_provisioning"),
        ("unrecorded", "over_provisioning"),
        ("service", "headroom"),
    }


@pytest.mark.parametrize(
    ("run_id", "machine", "words"),
    [
        ("finetune", "g6.xlarge", "would take 2.2 times as long and cost 92% less"),
        ("spike", "g6e.xlarge", "holds its peak of 29 GiB"),
        ("margin", "g6e.xlarge", "peak of 19 GiB, but is slower"),
        ("busy", "g6e.xlarge", "is slower and would cost more"),
        ("starved", "g6e.xlarge", "is slower and would cost more"),
        ("brief", "g6.xlarge", "too short"),
        ("blind", "g6e.xlarge", "peak memory is unknown"),
        ("pair", "g7e.12xlarge", "It used 2 of its 8 GPUs"),
        ("all-eight", None, "rents no smaller card"),
        ("oom", None, "ran out of GPU memory"),
        ("neocloud", None, "no list price"),
    ],
)
def test_each_run_is_told_why_and_which_machine_to_rent(fleet, run_id, machine, words):
    ((named, finding),) = fleet.rows(
        f"select new_instance_type, finding from right_sizing where run_id = '{run_id}'"
    )
    assert named == machine
    assert words in finding
