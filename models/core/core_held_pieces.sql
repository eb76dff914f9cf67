-- Grain: one row per piece and holder. Holders of one GPU split it by their shares.
with daily_holds as (select *, unnest(days_of(start_ms, end_ms)) as day from core_holds)
select
    piece.* exclude (day, is_covered, is_billed, is_known_gpu), holder_id, is_inferred,
    share / greatest(1,
        sum(to_parts(share)) over (partition by piece.gpu_id, piece.start_ms) / parts_per_gpu())
        as share
from core_pieces as piece
join daily_holds as hold on hold.gpu_id = piece.gpu_id and hold.day = piece.day
    and hold.start_ms <= piece.start_ms and piece.start_ms < hold.end_ms
