-- Grain: one row per closed month: which kinds of input have changed since its latest close.
select month, revision,
    closed.team_rules_digest <> rules.team_rules_digest as team_rules_changed,
    closed.other_rules_digest <> rules.other_rules_digest as other_rules_changed,
    closed.bills_digest is distinct from loaded.bills_digest as any_bill_changed,
    closed.usage_digest is distinct from loaded.usage_digest as any_usage_changed
from closed_months as closed
cross join rules_in_force as rules cross join close_source_digests as loaded
where is_latest
