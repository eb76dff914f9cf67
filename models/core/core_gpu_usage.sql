-- Grain: one row per host span, holder and verdict, in whole GPU-microseconds.
-- Promise: each GPU-second that the ledger knows of is here exactly once.
-- Runs: as a view
from core_sized_usage
