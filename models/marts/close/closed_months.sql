select *, revision = max(revision) over (partition by month) as is_latest
from closings
order by month, revision
