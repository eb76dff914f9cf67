-- Grain: one row per attempt, host and source that mentions them.
from attempt_records
