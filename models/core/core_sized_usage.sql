-- Grain: that of `core_found_usage`.
from core_found_usage
