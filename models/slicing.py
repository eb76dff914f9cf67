"""Cuts one day of samples into slices of GPU time. It is the only code that reads raw samples.

A slice never crosses an hour or a run's edge, and has one `signal`:

    blank     the GPU was read, but gave no utilisation
    quiet     in a streak under the idle threshold that is long, or borders on missing data
    spinning  in a long streak of full utilisation at near-idle power
    low       the 15-minute mean, leaving out quiet time, is under the stall threshold
    busy      anything else

A signal is no verdict. The SQL models check how long it lasted under one holder, over all days.

GPU and millisecond are packed into one integer, and each measure becomes a running sum over the
samples. Its total over any span is then two binary searches and a subtraction, in exact integers.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from gpuledger.models.settings.thresholds import Thresholds

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
HOLD_INTERVALS = 3
# Hourly sampling, with some jitter, is the slowest that counts as a series.
LONGEST_HOLD_MS = 65 * MINUTE_MS
# A reading with no neighbour stands only for the moment that NVML averaged it over.
LONE_INTERVAL_MS = 1000
NEIGHBOUR_GAPS = 4

_FORMATS_BEST_FIRST = ("agent", "dcgm", "nvidia_smi", "samples")
_GPU_STRIDE = 1 << 32
_GPUS_PER_LANE = 1024
_BLANK, _QUIET, _SPINNING, _WORKING = range(4)

SLICE_SCHEMA = pl.Schema(
    {
        "host": pl.String(),
        "gpu_index": pl.Int32(),
        "start_ms": pl.Int64(),
        "end_ms": pl.Int64(),
        "signal": pl.String(),
        # Utilisation in hundredths of a percent, times milliseconds.
        "busy_bp_ms": pl.Int64(),
        "quiet_ms": pl.Int64(),
        "memory_mib_ms": pl.Int64(),
        "peak_5min_bp": pl.Int64(),
        # 0 where no reading gave it.
        "peak_memory_mib": pl.Int64(),
        # Set where the reading was taken before the edge that starts the slice. It then holds
        # only for a GPU that did not change hands at that edge.
        "read_at_ms": pl.Int64(),
        # The last reading before a gap still holds, but no longer shows that the machine is up.
        "is_tail": pl.Boolean(),
    }
)


@dataclass(frozen=True)
class SliceRules:
    idle_util_bp: int
    quiet_streak_ms: int
    hung_util_bp: int
    hung_streak_ms: int
    stalled_util_bp: int

    @classmethod
    def of(cls, thresholds: Thresholds) -> Self:
        return cls(
            round(thresholds.idle_util_pct * 100),
            round(min(thresholds.idle_minutes, thresholds.work_gap_minutes) * MINUTE_MS),
            round(thresholds.hung_util_pct * 100),
            round(thresholds.hung_minutes * MINUTE_MS),
            round(thresholds.stalled_util_pct * 100),
        )

    @property
    def margin_ms(self) -> int:
        """How far into each neighbouring day a streak must be followed to know it is long."""
        return max(self.quiet_streak_ms, self.hung_streak_ms) + LONGEST_HOLD_MS


def format_rank() -> pl.Expr:
    """Lower is better, where two formats cover one GPU."""
    ranks = {name: rank for rank, name in enumerate(_FORMATS_BEST_FIRST)}
    return pl.col("format").replace_strict(ranks, default=len(ranks), return_dtype=pl.Int8)


def with_mig_lanes(samples: pl.DataFrame) -> pl.DataFrame:
    """Gives each MIG slice a series of its own, as `lane_of` in macros.sql numbers them.

    Its readings also stay with the whole GPU, which therefore reads as its busiest slice.
    """
    gpu_index = pl.col("gpu_index").cast(pl.Int32)
    lane = gpu_index + _GPUS_PER_LANE * (
        1 + pl.col("mig_slice").cast(pl.UInt8, strict=False).cast(pl.Int32)
    )
    lanes = samples.filter(pl.col("mig_slice").is_not_null()).with_columns(gpu_index=lane)
    if lanes.is_empty():
        return samples
    return pl.concat([samples.with_columns(gpu_index), lanes.drop_nulls("gpu_index")])


def slice_day(
    samples: pl.DataFrame,
    gpus: pl.DataFrame,
    edges: pl.DataFrame,
    day_start_ms: int,
    rules: SliceRules,
) -> pl.DataFrame:
    """`samples` covers the day and its margins.

    `gpus` has `name` (a host as the samples spell it), `gpu_index`, `host` and `near_idle_w`.
    `edges` has `host`, `gpu_index` (NULL for all of the host's GPUs) and `at_ms`.
    """
    origin_ms = day_start_ms - DAY_MS  # on every grid, and before every sample
    gpus = gpus.with_columns(
        base=pl.struct("host", "gpu_index").rank("dense").cast(pl.Int64) * _GPU_STRIDE
    )
    series = gpus.select("base", "host", "gpu_index").unique().sort("base")
    readings = _readings(samples, gpus, origin_ms, rules)
    if readings.is_empty():
        return SLICE_SCHEMA.to_frame()
    edge_keys = (
        edges.join(series, on="host", suffix="_sampled")
        .filter(
            pl.col("gpu_index").is_null() | (pl.col("gpu_index") == pl.col("gpu_index_sampled"))
        )
        .select(pl.col("base") + pl.col("at_ms") - origin_ms)
        .to_series()
        .append(series["base"])  # so that every reading has an edge before it
        .unique()
        .sort()
    )
    readings, tails = _with_holds(readings, edge_keys)
    streaks = _streaks(readings, rules)
    grid = series.select("base").join(
        pl.DataFrame({"ms": range(DAY_MS, 2 * DAY_MS + 1, 5 * MINUTE_MS)}), how="cross"
    )
    cuts = pl.concat(
        [grid["base"] + grid["ms"], edge_keys, streaks["start"], streaks["end"], tails]
    )
    cuts = (
        cuts.filter((cuts % _GPU_STRIDE).is_between(DAY_MS, 2 * DAY_MS))
        .sort()
        .unique(maintain_order=True)
    )
    slices = _merge(_pieces(cuts, readings, streaks, edge_keys), rules)
    shift_ms = origin_ms - pl.col("base")
    return (
        slices.with_columns(base=pl.col("start") // _GPU_STRIDE * _GPU_STRIDE)
        .join(series, on="base", maintain_order="left")
        .with_columns(
            start_ms=pl.col("start") + shift_ms,
            end_ms=pl.col("end") + shift_ms,
            read_at_ms=pl.col("read_at") + shift_ms,
        )
        .select(SLICE_SCHEMA.names())
        .cast(SLICE_SCHEMA)
    )


def _readings(
    samples: pl.DataFrame, gpus: pl.DataFrame, origin_ms: int, rules: SliceRules
) -> pl.DataFrame:
    """One reading per GPU and millisecond, sorted by `key`."""
    # The samples come in long runs of one GPU, so each run is looked up once.
    is_first = (pl.col("host") != pl.col("host").shift()) | (
        pl.col("gpu_index") != pl.col("gpu_index").shift()
    )
    first_rows = samples.select(is_first.fill_null(True)).to_series()
    run_of_row = first_rows.cum_sum() - 1
    runs = (
        samples.select(name="host", gpu_index=pl.col("gpu_index").cast(pl.Int32))
        .filter(first_rows)
        .join(gpus, on=["name", "gpu_index"], how="left", maintain_order="left")
    )
    util_bp = pl.col("util_bp")
    readings = (
        samples.with_columns(
            key=runs["base"].gather(run_of_row) + (pl.col("ts").dt.epoch("ms") - origin_ms),
            util_bp=(pl.col("util_pct") * 100).round().cast(pl.Int64),
            is_cool=pl.col("power_w") <= runs["near_idle_w"].gather(run_of_row),
        )
        .select(
            "key",
            util_bp.fill_null(0),
            memory_mib=pl.col("mem_used_mib").fill_null(0).cast(pl.Int64),
            state=pl.when(util_bp.is_null())
            .then(_BLANK)
            .when(util_bp < rules.idle_util_bp)
            .then(_QUIET)
            .when((util_bp >= rules.hung_util_bp) & pl.col("is_cool"))
            .then(_SPINNING)
            .otherwise(_WORKING)
            .cast(pl.Int8),
            rank=_source_rank(samples["format"]),
        )
        .sort("key")
    )
    is_repeat = (pl.col("key") == pl.col("key").shift()).fill_null(False)
    if readings.select(is_repeat.any()).item():
        preference = (pl.col("state") == _BLANK, "rank", -util_bp, "state", "memory_mib")
        readings = readings.sort("key", *preference).filter(~is_repeat)
    return _from_best_source(readings)


def _source_rank(formats: pl.Series) -> pl.Expr:
    """A reading with no utilisation yields to another source's, or to DCGM's other metrics."""
    if formats.n_unique() < 2 and formats.first() != "dcgm":
        return pl.lit(0, pl.Int8)
    return format_rank() + pl.col("util_pct").is_null().cast(pl.Int8) * 100


def _from_best_source(readings: pl.DataFrame) -> pl.DataFrame:
    """A lesser source is used only where no better reading holds."""
    if readings["rank"].n_unique() < 2:
        return readings
    best, *lesser = (part for _, part in sorted(readings.group_by("rank"), key=lambda p: p[0]))
    for part in lesser:
        keys = best["key"]
        before = keys.search_sorted(part["key"], side="right").cast(pl.Int64) - 1
        rows = before.clip(0)
        is_covered = (before >= 0) & (
            part["key"] - keys.gather(rows) < _longest_hold(_usual_interval(keys, rows))
        )
        best = best.merge_sorted(part.filter(~is_covered), "key")
    return best


def _usual_interval(keys: pl.Series, rows: pl.Series) -> pl.Series:
    """The lower median of the gaps around each of these rows.

    It is local, so that a logger whose interval changes is not taken for one that drops out.
    """
    gpu = keys.gather(rows) // _GPU_STRIDE
    last_row = len(keys) - 1

    def gap_after(offset: int) -> pl.Expr:
        first, second = (keys.gather((rows + offset + step).clip(0, last_row)) for step in (0, 1))
        gap = second - first
        return pl.when((first // _GPU_STRIDE == gpu) & gap.is_between(1, LONGEST_HOLD_MS)).then(gap)

    offsets = range(-NEIGHBOUR_GAPS, NEIGHBOUR_GAPS + 1)
    gaps = pl.select(pl.concat_list(map(gap_after, offsets)).list.drop_nulls().list.sort())
    middle = (pl.first().list.len().cast(pl.Int64) - 1) // 2
    median = pl.first().list.get(middle, null_on_oob=True)
    return gaps.select(median.fill_null(LONE_INTERVAL_MS)).to_series()


def _longest_hold(interval_ms: pl.Series) -> pl.Series:
    return (interval_ms * HOLD_INTERVALS).clip(upper_bound=LONGEST_HOLD_MS)


def _with_holds(readings: pl.DataFrame, edge_keys: pl.Series) -> tuple[pl.DataFrame, pl.Series]:
    """Adds the span `start` to `end` that each reading holds for, and where its tail begins."""
    keys = readings["key"]
    # Only a gap of over three times the GPU's shortest can outlast a hold, and those are few.
    gaps = pl.DataFrame({"gpu": keys // _GPU_STRIDE, "gap": keys.diff().shift(-1)})
    longest_safe = (pl.col("gap").min().over("gpu") * HOLD_INTERVALS).clip(0, LONGEST_HOLD_MS)
    has_long_gap = gaps.select((pl.col("gap") > longest_safe).fill_null(True)).to_series()

    after_edge = keys.search_sorted(edge_keys, side="left").cast(pl.Int64)
    reach = pl.DataFrame({"row": after_edge, "edge": edge_keys}).filter(
        pl.col("row") < len(keys), pl.col("row").ne_missing(pl.col("row").shift(-1))
    )
    doubtful = reach.filter(has_long_gap.gather(reach["row"] - 1))
    too_far = doubtful.filter(
        keys.gather(doubtful["row"]) - doubtful["edge"]
        > _longest_hold(_usual_interval(keys, doubtful["row"]))
    )
    reach = reach.join(too_far, on="row", how="anti", maintain_order="left")
    start = keys.clone().scatter(reach["row"], reach["edge"])
    end = start.shift(-1, fill_value=keys[-1] + _GPU_STRIDE)

    rows = has_long_gap.arg_true().cast(pl.Int64)
    interval = _usual_interval(keys, rows)
    key = pl.col("key")
    next_edge = edge_keys.search_sorted(keys.gather(rows), side="left")
    outlasted = (
        pl.DataFrame(
            {
                "row": rows,
                "key": keys.gather(rows),
                "end": keys.gather(rows) + _longest_hold(interval),
                "interval": interval,
                "next_edge": edge_keys.extend_constant(None, 1).gather(next_edge),
            }
        )
        .filter(pl.col("end") < end.gather(rows))
        .with_columns(
            # Bills stop on the hour, and a tail must not spill seconds into an unbilled one.
            tail=pl.min_horizontal(
                key + pl.col("interval"), key + (-(key % _GPU_STRIDE)) % HOUR_MS, "next_edge"
            )
        )
    )
    end = end.scatter(outlasted["row"], outlasted["end"])
    tail = end.clone().scatter(outlasted["row"], outlasted["tail"])
    return readings.with_columns(start=start, end=end, tail=tail), outlasted["tail"]


def _streaks(readings: pl.DataFrame, rules: SliceRules) -> pl.DataFrame:
    """Unbroken spans of one state. Those too short to matter are merged into `_WORKING`."""
    start, end, state = pl.col("start"), pl.col("end"), pl.col("state")

    def join_up(spans: pl.DataFrame) -> pl.DataFrame:
        is_first = ((start != end.shift()) | (state != state.shift())).fill_null(True)
        return spans.select(
            start.filter(is_first),
            end.filter(is_first.shift(-1, fill_value=True)),
            state.filter(is_first),
        )

    borders_on_missing = (
        (start != end.shift())
        | (end != start.shift(-1))
        | (state.shift() == _BLANK)
        | (state.shift(-1) == _BLANK)
    ).fill_null(True)
    matters = (
        (state == _BLANK)
        | ((state == _QUIET) & ((end - start >= rules.quiet_streak_ms) | borders_on_missing))
        | ((state == _SPINNING) & (end - start >= rules.hung_streak_ms))
    )
    marked = pl.when(matters).then(state).otherwise(_WORKING).alias("state")
    return join_up(join_up(readings).with_columns(marked))


def _pieces(
    cuts: pl.Series, readings: pl.DataFrame, streaks: pl.DataFrame, edge_keys: pl.Series
) -> pl.DataFrame:
    """The measures between each pair of neighbouring cuts, where a reading holds."""
    row = (readings["start"].search_sorted(cuts, side="right").cast(pl.Int64) - 1).clip(0)
    held_ms = readings["end"] - readings["start"]
    into_row_ms = (cuts - readings["start"].gather(row)).clip(0, held_ms.gather(row))
    past_cut_ms = held_ms.gather(row) - into_row_ms

    def between_cuts(rate: pl.Series) -> pl.Series:
        running = (rate * held_ms).cum_sum().gather(row) - rate.gather(row) * past_cut_ms
        return running.shift(-1) - running

    # A piece has the readings from its own first up to the next piece's, if that began earlier.
    memory_mib = readings["memory_mib"]
    peak_memory_mib = np.maximum(
        np.maximum.reduceat(memory_mib.to_numpy(), row.to_numpy()),
        (memory_mib.gather(row) * (into_row_ms > 0)).shift(-1, fill_value=0).to_numpy(),
    )
    streak = (streaks["start"].search_sorted(cuts, side="right").cast(pl.Int64) - 1).clip(0)
    segment = edge_keys.search_sorted(cuts, side="right").cast(pl.Int64) - 1
    read_key = readings["key"].gather(row)
    pieces = pl.DataFrame(
        {
            "start": cuts,
            "end": cuts.shift(-1),
            "segment": segment,
            "state": streaks["state"].gather(streak),
            "busy_bp_ms": between_cuts(readings["util_bp"]),
            "quiet_ms": between_cuts((readings["state"] == _QUIET).cast(pl.Int64)),
            "memory_mib_ms": between_cuts(readings["memory_mib"]),
            "peak_memory_mib": peak_memory_mib,
            "read_at": pl.select(
                pl.when(read_key < edge_keys.gather(segment)).then(read_key)
            ).to_series(),
            "is_tail": cuts >= readings["tail"].gather(row),
        }
    )
    is_held = (cuts >= readings["start"].gather(row)) & (past_cut_ms > 0)
    return pieces.filter(is_held & (cuts % _GPU_STRIDE < 2 * DAY_MS))


def _merge(pieces: pl.DataFrame, rules: SliceRules) -> pl.DataFrame:
    """Judges the 5- and 15-minute means, then joins neighbouring pieces that are alike."""
    start, state, busy = pl.col("start"), pl.col("state"), pl.col("busy_bp_ms")
    length_ms = pl.col("end") - start

    def window(minutes: int) -> pl.Expr:
        return start - start % _GPU_STRIDE % (minutes * MINUTE_MS)

    def is_low(*within: str) -> pl.Expr:
        shortfall = (busy - length_ms * rules.stalled_util_bp) * (state >= _SPINNING)
        return shortfall.sum().over(*within) < 0

    signal = (
        pl.when(state == _BLANK)
        .then(pl.lit("blank"))
        .when(state == _QUIET)
        .then(pl.lit("quiet"))
        .when(state == _SPINNING)
        .then(pl.lit("spinning"))
        # A run's edge leaves a short, noisy part of a window, so either mean may call it low.
        .when(is_low("quarter") | is_low("quarter", "segment"))
        .then(pl.lit("low"))
        .otherwise(pl.lit("busy"))
    )
    alike = ["hour", "segment", "signal", "read_at", "is_tail"]
    is_first = pl.any_horizontal(
        pl.col(alike).ne_missing(pl.col(alike).shift()), start.ne_missing(pl.col("end").shift())
    )
    return (
        pieces.with_columns(cell=window(5), quarter=window(15), hour=window(60))
        .with_columns(
            signal=signal,
            mean_5min_bp=busy.sum().over("cell", "segment")
            // (length_ms * (state != _BLANK)).sum().over("cell").clip(1),
        )
        .group_by(is_first.cum_sum().alias("slice"), maintain_order=True)
        .agg(
            pl.col("start", "signal", "read_at", "is_tail").first(),
            pl.col("end").last(),
            pl.col("busy_bp_ms", "quiet_ms", "memory_mib_ms").sum(),
            pl.col("peak_memory_mib").max(),
            peak_5min_bp=pl.col("mean_5min_bp").max(),
        )
    )
