import pytest

from support.model_rows import DOLLAR, MINUTE_US

IDLE_HOUR = {
    **{"day": 0, "host": "node", "attempt_id": 1, "tag_set_id": 1, "is_estimated": True},
    **{"category": "idle", "reason": "held_idle", "gpu_us": 60 * MINUTE_US, "cost_units": DOLLAR},
}
RULE = '[[teams.rules]]\nteam = "ruled"\n'
OVERRIDE = """
[[overrides]]
host = "node"
category = "headroom"
reason = "On call"
author = "ana"
expires = 2030-01-01
"""


def test_the_ledger_holds_billed_unbilled_and_other_costs(run_model):
    assert run_model(
        "core_ledger",
        "cost_basis, category, is_waste, gpu_hours, cost, is_provisional, is_cash",
        core_billed_usage=[IDLE_HOUR, IDLE_HOUR],
        core_non_usage_costs=[{"day": 0, "category": "overhead", "cost_units": 3 * DOLLAR}],
        core_unbilled_usage=[
            {**IDLE_HOUR, "cost_basis": "estimate"},
            {**IDLE_HOUR, "cost_basis": "rate_card"},
            {**IDLE_HOUR, "cost_basis": "none", "cost_units": None},
        ],
    ) == [
        ("bill", "idle", True, 2, 2, False, True),
        ("bill", "overhead", False, 0, 3, False, True),
        ("estimate", "idle", True, 1, 1, True, True),
        ("none", "idle", True, 1, None, False, None),
        ("rate_card", "idle", True, 1, 1, False, False),
    ]


@pytest.mark.parametrize(
    ("run_team", "tag", "settings", "expected"),
    [
        ("nlp", "ops", "", ("nlp", "run")),
        (None, "ops", "", ("ops", "tag")),
        (None, None, "", ("unowned", "none")),
        ("CV", None, 'teams.aliases = { cv = "vision" }', ("vision", "run")),
        ("nlp", None, f'{RULE}host = "no*"', ("ruled", "teams.rules[1]")),
        ("nlp", None, f'{RULE}host = "other"', ("nlp", "run")),
        ("nlp", None, f'{RULE}host = "no*"\nonly_if_unowned = true', ("nlp", "run")),
        ("nlp", None, f'{RULE}host = "no*"\nvalid_from = 1970-01-02', ("nlp", "run")),
    ],
)
def test_the_team_is_a_rules_then_the_runs_then_the_tags(
    run_model, run_team, tag, settings, expected
):
    assert run_model(
        "core_ledger",
        "team, team_rule",
        settings=settings,
        core_billed_usage=[IDLE_HOUR],
        core_attempts=[{"attempt_id": 1, "team": run_team}],
        stg_tag_sets=[{"tag_set_id": 1, "team_tag": tag}],
    ) == [expected]


def test_an_override_relabels_its_rows_and_keeps_their_cost_and_first_verdict(run_model):
    assert run_model(
        "core_ledger",
        "host, category, reason, found_category, confidence, cost",
        settings=OVERRIDE,
        core_billed_usage=[IDLE_HOUR, {**IDLE_HOUR, "host": "other"}],
    ) == [
        ("node", "headroom", "override", "idle", "measured", 1),
        ("other", "idle", "held_idle", None, "estimated", 1),
    ]
