def test_the_range_holds_what_turns_on_a_threshold_or_an_assumption(scenario):
    scenario.machine(hours=5)
    scenario.run("steady", 0, 120)
    scenario.run("crashed", 120, 300, "failed")
    for start, end, util in [(0, 10, 90), (10, 30, 0), (30, 50, 90), (50, 90, 0), (90, 100, 90)]:
        scenario.samples(start, end, util)
    scenario.samples(100, 105, 0)
    scenario.samples(105, 300, 90)
    scenario.analyze()
    ((low, waste, high),) = scenario.rows("select low_cost, waste_cost, high_cost from waste_range")
    # The 40-minute streak; with the 20-minute one and an assumed hour; with the pause and the rest.
    assert [round(cost, 3) for cost in (low, waste, high)] == [40, 40 + 20 + 60, 120 + 5 + 120]


def test_a_bill_alone_has_no_range(scenario):
    scenario.machine(hours=1)
    scenario.ingest()
    assert scenario.model("waste_range", "*") == []
