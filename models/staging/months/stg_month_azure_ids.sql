-- Grain: one row per month and Azure resource of its lines whose id has several spellings.
-- Replaces: stg_azure_ids
select distinct build_month, azure_key, azure_id
from stg_month_resources join stg_azure_ids on azure_key = lower(resource_id)
