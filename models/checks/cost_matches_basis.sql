-- A row has a cost unless its basis is `none`, and never has negative GPU time.
select month, resource_id, host, cost_basis, cost, gpu_hours
from ledger
where (cost is null) <> (cost_basis = 'none') or gpu_hours < 0
