-- Grain: that of `close_status`, for the closed months that this build publishes again.
from close_status where is_changed(month)
