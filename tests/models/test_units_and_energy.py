"""Unit costs and energy. GPU time costs 60 an hour, so a cost reads as GPU-minutes."""

import json
import os

import pytest

from support.cluster import epoch
from support.scenario import DAY, build_fleet, iso


def counter(name, values, **labels):
    points = [[epoch(minute), str(value)] for minute, value in values.items()]
    return {"metric": {"__name__": name, **labels}, "values": points}


def save(fleet, name, *series):
    answer = {"status": "success", "data": {"resultType": "matrix", "result": series}}
    fleet.write(f"{name}.json", json.dumps(answer))


def serve(fleet, name, hours=2, start=0):
    fleet.machine(hours, host=name, start=start)
    end = start + 60 * hours
    fleet.run(f"{name}-0", start, end, host=name, experiment=name, kind="inference")


def add_settings(fleet):
    fleet.settings("energy.co2_kg_per_kwh = 0.5")


def add_service_with_a_reset_that_is_scraped_twice(fleet):
    serve(fleet, "chat")
    fleet.samples(0, 60, 90, host="chat")
    fleet.samples(60, 120, 0, host="chat")
    output = {0: 9e6, 30: 9.5e6, 60: 10e6, 61: 2e5, 90: "NaN", 119: 1e6}
    pod = {"pod": "chat-0", "model_name": "llama"}
    save(
        fleet,
        "vllm",
        counter("vllm:generation_tokens_total", output, job="a", **pod),
        counter("vllm:generation_tokens_total", output, job="b", **pod),
        counter("vllm:prompt_tokens_total", {0: 0, 119: 3e6}, engine="0", **pod),
        counter("vllm:prompt_tokens_total", {0: 0, 119: 1e6}, engine="1", **pod),
    )
    save(
        fleet,
        "again",
        counter("vllm:generation_tokens_total", {20: 9.1e6, 70: 3e5}, job="a", **pod),
    )


def add_service_that_is_counted_for_part_of_its_time(fleet):
    serve(fleet, "tgi", hours=10)
    # It was reset in the gap, so what it served then is unknown.
    values = {0: 0, 45: 1e6, 555: 5e5, 600: 1.5e6}
    save(fleet, "tgi", counter("tgi_request_generated_tokens_sum", values, instance="tgi:80"))


def add_counters_of_no_run(fleet):
    save(
        fleet,
        "sglang",
        counter("sglang:prompt_tokens_total", {0: 5, 10: 105}, model_name="stray"),
        counter("sglang:generation_tokens_total", {0: 5}, model_name="stray"),
    )


def add_service_across_months(fleet):
    serve(fleet, "edge", start=30 * DAY - 60)
    values = {30 * DAY - 60: 0, 30 * DAY - 30: 1e6, 30 * DAY + 30: 3e6, 30 * DAY + 60: 5e6}
    save(fleet, "edge", counter("sglang_generation_tokens_total", values, pod="edge-0"))


def add_plain_units(fleet):
    serve(fleet, "render")
    row = {"month": "2026-03", "experiment": "render", "unit": "images"}
    fleet.add("units.csv", {**row, "quantity": 100}, {**row, "quantity": 140})


def add_training(fleet):
    fleet.machine(1, host="trainer")
    fleet.job(77, 0, 60, nodes="trainer", JobName="pretrain")
    steps = [f"{iso(minute)} step {1000 + 10 * minute}/1500 loss 1.7" for minute in range(1, 51)]
    fleet.write("slurm-77.out", "\n".join([f"{iso(0)} Resuming from step 1000", *steps, ""]))


def add_energy(fleet):
    fleet.machine(4, gpus=1, host="metered", team="ops")
    fleet.run("hot", 0, 120, host="metered", team="nlp")
    fleet.run("unread", 180, 240, host="metered", team="vision")
    fleet.samples(0, 60, 90, host="metered", power_w=400)
    fleet.samples(60, 180, 0, host="metered", power_w=50)
    fleet.samples(180, 240, 90, host="metered")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return build_fleet(tmp_path_factory.mktemp("units"), globals())


def unit_costs(fleet, experiment, columns="unit, quantity, cost, cost_per_million"):
    return fleet.rows(f"select {columns} from unit_costs where experiment = '{experiment}'")


def test_a_reset_a_second_scraper_and_an_overlapping_file_add_nothing(fleet):
    assert unit_costs(fleet, "chat") == [
        ("input_tokens", 4e6, 120, 30),
        ("output_tokens", 2e6, 120, 60),
    ]
    assert unit_costs(fleet, "chat", "headroom_cost, cost_per_million_without_headroom") == [
        (60, 15),
        (60, 30),
    ]


def test_time_that_was_not_counted_is_left_out_of_the_cost_too(fleet):
    assert unit_costs(fleet, "tgi") == [("output_tokens", 2e6, 120, 60)]


def test_counts_of_no_run_have_no_cost_and_one_reading_is_no_count(fleet):
    assert unit_costs(fleet, "stray") == [("input_tokens", 100, None, None)]


def test_a_count_is_split_at_the_end_of_a_month(fleet):
    rows = unit_costs(fleet, "edge", "month, quantity, cost")
    assert rows == [("2026-03", 2e6, 60), ("2026-04", 3e6, 60)]


def test_any_unit_comes_from_a_plain_file(fleet):
    assert unit_costs(fleet, "render") == [("images", 240, 120, 500_000)]


def test_a_training_counts_only_its_own_steps(fleet):
    assert unit_costs(fleet, "user77/pretrain") == [("steps", 500, 60, 120_000)]


def test_a_later_file_of_units_replaces_what_it_overlaps(scenario):
    row = {"experiment": "render", "unit": "images"}
    scenario.ingest(scenario.write("a.csv", [{**row, "day": "2026-03-02", "quantity": 5}]))
    scenario.ingest(scenario.write("b.csv", [{**row, "month": "2026-03", "quantity": 70}]))
    assert scenario.model("stg_unit_spans", "quantity") == [(70,)]


def test_energy_goes_to_runs_and_teams_and_is_unknown_without_power(fleet):
    energy = "round(energy_kwh, 6), round(waste_energy_kwh, 6), round(co2_kg, 6)"
    runs = fleet.rows(f"select run_id, {energy} from runs where hosts = ['metered'] order by 1")
    assert runs == [("hot", 0.45, 0.05, 0.225), ("unread", None, None, None)]
    teams = fleet.rows(
        f"select team, {energy}, power_gpu_hours from monthly_by_team "
        "where team in ('nlp', 'ops', 'vision') order by 1"
    )
    assert teams == [
        ("nlp", 0.45, 0.05, 0.225, 2),
        ("ops", 0.05, 0.05, 0.025, 1),
        ("vision", None, None, None, 0),
    ]


def test_pruning_keeps_energy(scenario):
    scenario.settings("build.keep_samples_days = 1")
    scenario.run("old", 0, 60)
    scenario.samples(0, 60, 90, power_w=300)
    scenario.ingest()
    for path in scenario.home.data.rglob("*.parquet"):
        os.utime(path, (epoch(0), epoch(0)))
    scenario.build()
    scenario.build(full=True)
    assert scenario.value("select count(*) from samples") == 0
    assert scenario.value("select energy_kwh from runs") == pytest.approx(0.3)
