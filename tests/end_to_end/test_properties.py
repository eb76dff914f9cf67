"""Whatever the files say, money and billed GPU time are conserved."""

from decimal import Decimal
from random import Random

import pytest

from gpuledger.models.stored.runs import OUTCOMES
from support.scenario import DAY, cur_line

GPUS_BY_TYPE = {"g5.xlarge": 1, "g5.12xlarge": 4, "m5.large": 0}
LINE_TYPES = ["Usage", "Usage", "Usage", "Credit", "EdpDiscount", "Tax", "Novel"]
MIXES_PER_BUILD = 25


def add_mix(scenario, random, name):
    """Clashing inputs for an account's two hosts. Gives its cost, billed GPU-hours and runs."""
    pick = random.choice
    hosts = [f"{name}-a", f"{name}-b"]

    def period():
        start = pick([DAY - 60, DAY, random.randint(DAY - 180, DAY + 180)])
        return start, start + pick([0, 1, 60, random.randint(0, 200), random.randint(0, 200)])

    total, gpu_hours = 0, 0
    for _ in range(random.randint(3, 10)):
        start = pick([DAY - 120, DAY - 60, DAY, DAY + 30])
        units = pick([0, 1, -1, *(random.randint(-50 * 10**12, 5000 * 10**12) for _ in range(5))])
        cost, amount = Decimal(units).scaleb(-12), pick([0, 0.25, 1, 1, 3])
        line_type, instance_type = pick(LINE_TYPES), pick(list(GPUS_BY_TYPE))
        cells = {
            "payer": name,
            "type": line_type,
            "usage_type": f"BoxUsage:{instance_type}",
            "resource": pick([f"i-{name}-1", f"i-{name}-2", ""]),
            "amount": amount,
        }
        end, tags = start + pick([0, 60, 60, DAY]), {"user_name": pick(hosts)}
        scenario.add("cur.csv", cur_line(start, end, cost, tags, **cells))
        total += cost
        gpu_hours += amount * GPUS_BY_TYPE[instance_type] * (line_type == "Usage")
    runs = random.randint(2, 8)
    for number in range(runs):
        host, gpus = pick([*hosts, None]), random.randint(1, 5)
        if host and pick([True, False]):
            scenario.job(number, *period(), "FAILED", gpus, host, Cluster=name)
        else:
            scenario.run(f"{name}-{number}", *period(), pick(OUTCOMES), host, gpu_count=gpus)
    for _ in range(random.randint(0, 5)):
        gpus = random.sample(range(5), random.randint(0, 5))
        scenario.samples(*period(), pick([0, 15, 90, "[N/A]"]), gpus, pick(hosts), every=2)
    return total, gpu_hours, runs


@pytest.mark.parametrize("seed", [1, 2])
def test_any_mix_of_clashing_inputs_conserves_the_bill(scenario, seed):
    random = Random(seed)
    mixes = {f"mix{n}": add_mix(scenario, random, f"mix{n}") for n in range(MIXES_PER_BUILD)}
    scenario.analyze()
    for name, (total, billed_gpu_hours, _) in mixes.items():
        ((cost, gpu_hours),) = scenario.rows(
            "select sum(cost), sum(gpu_hours) from ledger "
            f"where cost_basis = 'bill' and account = '{name}'"
        )
        assert (cost or 0, gpu_hours or 0) == (total, pytest.approx(billed_gpu_hours)), name
    assert scenario.value("select count(*) from runs") == sum(runs for *_, runs in mixes.values())
    grain = "(select distinct * exclude (gpu_hours, cost, team_rule) from ledger)"
    assert scenario.value(f"select count(*) from {grain}") == scenario.value(
        "select count(*) from ledger"
    )
