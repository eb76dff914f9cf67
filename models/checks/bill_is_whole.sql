-- Every stored bill line must reach billing_lines once, with its cost.
-- Where Azure's two exports overlap, only the amortised one keeps its effective cost.
with stored as (
    select count(*) as lines, coalesce(sum(billed_cost), 0) as billed,
        sum(effective_cost) filter (provider <> 'azure') as effective
    from bill_lines
),
published as (
    select count(*) as lines, coalesce(sum(billed_cost), 0) as billed,
        sum(effective_cost) filter (provider <> 'azure') as effective
    from billing_lines where line_kind <> 'amortisation'
)
select stored, published from stored, published where stored is distinct from published
