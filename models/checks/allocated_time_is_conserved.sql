-- An allocation must get all the GPU time in its record, unless its host was overbooked.
select host, attempt_id, recorded_us, booked_us
from core_allocated_time
where not is_contested and abs(booked_us - recorded_us) > 1e6 + recorded_us / 1000
