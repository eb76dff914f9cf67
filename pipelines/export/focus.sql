-- Grain: one row per priced row of the ledger, in FOCUS 1.2, and one per invoice month, provider
-- and currency in which the bill differs from its effective cost, so that BilledCost ties to it.
with accounts as (
    select provider, account, min(billing_account) as billing_account from billing_lines group by all
),
-- The ledger does not tell a month's invoices apart, so it names one only if there is no other.
invoices as (
    select month, provider, currency, min(invoice_id) as invoice_id
    from billing_lines group by all
    having count(distinct invoice_id) = 1 and count(invoice_id) = count(*)
),
resources as (
    select month, provider, resource_id, min(resource_name) as resource_name, min(region) as region
    from billing_lines where resource_id is not null group by all
),
entries as (
    select *, if(cost_basis = 'bill', cost, 0) as billed_cost from ledger where cost is not null
    union all by name
    select month, (month || '-01')::date as day, provider, currency, 0 as cost,
        sum(billed_cost) as billed_cost
    from (
        select month, provider, currency, billed_cost from billing_lines
        union all
        select month, provider, currency, -cost from ledger where cost_basis = 'bill'
    )
    group by all having sum(billed_cost) <> 0
),
described as (
    select
        *, coalesce(provider, 'internal') as vendor, (month || '-01')::timestamp as month_start,
        coalesce(gpu_hours > 0, false) as has_hours,
        category is not null and category not in ('non_gpu', 'overhead') as is_gpu_time,
        if(has_hours, gpu_hours::decimal(28, 9), null) as hours
    from entries
    left join accounts using (provider, account)
    left join invoices using (month, provider, currency)
    left join resources using (month, provider, resource_id)
)
select
    month,
    month_start as BillingPeriodStart,
    month_start + interval 1 month as BillingPeriodEnd,
    day::timestamp as ChargePeriodStart,
    day + interval 1 day as ChargePeriodEnd,
    vendor as ProviderName,
    vendor as PublisherName,
    vendor as InvoiceIssuerName,
    if(coalesce(cost_basis, 'bill') = 'bill', invoice_id, null) as InvoiceId,
    coalesce(billing_account, account, vendor) as BillingAccountId,
    null::varchar as BillingAccountName,
    account as SubAccountId,
    account as SubAccountName,
    region as RegionId,
    region as RegionName,
    coalesce(resource_id, host) as ResourceId,
    if(ResourceId is null, null, coalesce(host, resource_name)) as ResourceName,
    if(ResourceId is null, null, if(category = 'non_gpu', 'Other', 'GPU machine')) as ResourceType,
    if(category is null or category = 'non_gpu', 'Other', 'Compute') as ServiceCategory,
    if(ServiceCategory = 'Other', 'Other (Other)', 'Virtual Machines') as ServiceSubcategory,
    if(ServiceCategory = 'Other', 'Not GPUs', 'GPUs') as ServiceName,
    -- FOCUS wants a quantity with all usage, and the ledger has one only for GPU time.
    if(has_hours, 'Usage', 'Adjustment') as ChargeCategory,
    null::varchar as ChargeClass,
    if(has_hours, 'Usage-Based', 'One-Time') as ChargeFrequency,
    case
        when category is null then 'Billed cost less effective cost'
        when is_gpu_time then concat_ws(' ', gpu_model, 'GPU time')
        else category
    end as ChargeDescription,
    hours as ConsumedQuantity,
    if(has_hours, 'GPU-Hours', null) as ConsumedUnit,
    hours as PricingQuantity,
    ConsumedUnit as PricingUnit,
    currency as BillingCurrency,
    billed_cost::decimal(38, 12) as BilledCost,
    cost::decimal(38, 12) as EffectiveCost,
    -- The ledger has no list or contracted prices, and FOCUS allows no NULL here.
    if(has_hours, EffectiveCost, BilledCost) as ListCost,
    ListCost as ContractedCost,
    if(team is null, null, json_merge_patch(
        to_json(dimensions), if(team = 'unowned', '{}', json_object('team', team))
    ))::varchar as Tags,
    team as x_Team,
    run_id as x_RunId,
    attempt_key as x_AttemptKey,
    experiment as x_Experiment,
    outcome as x_Outcome,
    category as x_Category,
    reason as x_Reason,
    is_waste as x_IsWaste,
    if(is_waste, cost, 0)::decimal(38, 12) as x_WasteCost,
    is_cash as x_IsCash,
    confidence as x_Confidence,
    cost_basis as x_CostBasis,
    purchase_option as x_PurchaseOption,
    instance_type as x_InstanceType,
    gpu_model as x_GpuModel,
    gpu_hours::decimal(28, 9) as x_GpuHours,
    dimensions
from described
