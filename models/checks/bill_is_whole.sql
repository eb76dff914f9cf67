-- Every stored bill line must reach billing_lines once, with its cost.
with stored as (select count(*) as lines, sum(effective_cost) as cost from bill_lines),
published as (select count(*) as lines, sum(effective_cost) as cost from billing_lines)
select stored, published from stored, published where stored is distinct from published
