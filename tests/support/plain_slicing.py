"""The oracle for `slicing.py`: one GPU, plain loops, and no days, packing or running sums."""

from bisect import bisect
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median_low

MINUTE, HOUR = 60_000, 3_600_000
LONGEST_HOLD = 65 * MINUTE
FORMATS = ["agent", "dcgm", "nvidia_smi", "samples", "wandb"]
STATES = ["blank", "quiet", "no_traffic", "spinning", "cool", "working"]

Reading = namedtuple(
    "Reading", "at util_pct memory_mib power_w format bandwidth_pct", defaults=[None]
)


@dataclass
class Hold:
    at: int
    start: int
    end: int
    tail: int
    util_bp: int
    memory: int
    state: str
    power_w: int
    has_traffic: bool


def plain_slices(readings, edges, rules, near_idle_w):
    readings = _from_best_source(readings, rules, near_idle_w)
    holds = _holds(readings, sorted(edges), rules, near_idle_w)
    _forget_short_streaks(holds, rules)
    pieces = [piece for hold in holds for piece in _cut(hold, edges)]
    _judge_windows(pieces, rules)
    slices = []
    for piece in pieces:
        last = slices[-1] if slices else None
        alike = ("hour", "segment", "signal", "read_at_ms", "is_tail")
        if last and last["end_ms"] == piece["start_ms"] and all(last[k] == piece[k] for k in alike):
            last["end_ms"] = piece["end_ms"]
            for peak in ("peak_5min_bp", "peak_memory_mib", "has_traffic"):
                last[peak] = max(last[peak], piece[peak])
            for measure in ("busy_bp_ms", "quiet_ms", "memory_mib_ms", "w_ms", "powered_ms"):
                last[measure] += piece[measure]
        else:
            slices.append(piece)
    return [{**each, "power_w": each["w_ms"] // max(1, each["powered_ms"])} for each in slices]


def _from_best_source(readings, rules, near_idle_w):
    def tier(reading):
        return reading.util_pct is None, FORMATS.index(reading.format)

    def demerit(reading):
        state = STATES.index(_state(reading, rules, near_idle_w))
        rest = reading.memory_mib, reading.power_w or 0, _has_traffic(reading, rules)
        return tier(reading), -_util_bp(reading), state, rest

    def at(reading):
        return reading.at

    single = [min(twins, key=demerit) for _, twins in groupby(sorted(readings, key=at), at)]
    kept = []
    for _, lesser in groupby(sorted(single, key=tier), tier):
        times = [reading.at for reading in kept]
        limits = [min(3 * interval, LONGEST_HOLD) for interval in _usual_intervals(kept)]
        for reading in lesser:
            i = bisect(times, reading.at) - 1
            is_held = i >= 0 and reading.at < times[i] + limits[i]
            if not is_held or kept[i].format == reading.format != "dcgm":
                kept.append(reading)
        kept.sort(key=at)
    return kept


def _usual_intervals(readings):
    times = [reading.at for reading in readings]

    def gaps(i, reach):
        around = times[max(0, i - reach) : i + reach + 2]
        near = [at for at in around if abs(at - times[i]) <= LONGEST_HOLD]
        return [later - earlier for earlier, later in pairwise(near)]

    def usual(i):
        bursts = gaps(i, 32) if readings[i].format == "wandb" else []
        recurring = sorted([0, 0, 0, *(gap for gap in bursts if gap <= 6 * MINUTE)])[-3]
        return max(median_low(gaps(i, 4) or [1000]), recurring)

    return [usual(i) for i in range(len(times))]


def _has_traffic(reading, rules):
    return (reading.bandwidth_pct or 0) >= rules.hung_bandwidth_pct


def _util_bp(reading):
    return round((reading.util_pct or 0) * 100)


def _state(reading, rules, near_idle_w):
    if reading.util_pct is None:
        return "blank"
    if _util_bp(reading) < rules.idle_util_bp:
        return "quiet"
    if _util_bp(reading) < rules.hung_util_bp or _has_traffic(reading, rules):
        return "working"
    if reading.bandwidth_pct is not None:
        return "no_traffic"
    if None in (reading.power_w, near_idle_w) or reading.power_w > 1.75 * near_idle_w:
        return "working"
    return "spinning" if reading.power_w <= near_idle_w else "cool"


def _holds(readings, edges, rules, near_idle_w):
    times = [reading.at for reading in readings]
    usual = _usual_intervals(readings)
    limits = [min(3 * interval, LONGEST_HOLD) for interval in usual]
    starts = []
    for i, at in enumerate(times):
        since = [e for e in edges if (i == 0 or e > times[i - 1]) and e <= at]
        starts.append(since[-1] if since and at - since[-1] <= limits[i] else at)
    holds = []
    for i, (at, reading) in enumerate(zip(times, readings, strict=True)):
        end = tail = starts[i + 1] if i + 1 < len(times) else float("inf")
        if at + limits[i] < end:
            end = at + limits[i]
            tail = min(at + usual[i], at + -at % HOUR, *(e for e in edges if e >= at))
        state = _state(reading, rules, near_idle_w)
        rest = reading.memory_mib, state, int(reading.power_w or 0), _has_traffic(reading, rules)
        holds.append(Hold(at, starts[i], end, tail, _util_bp(reading), *rest))
    return holds


def _streaks(holds, name):
    streaks = []
    for hold in holds:
        previous = streaks[-1][-1] if streaks else None
        if previous and name(previous) == name(hold) and previous.end == hold.start:
            streaks[-1].append(hold)
        else:
            streaks.append([hold])
    return streaks


def _forget_short_streaks(holds, rules):
    streaks = _streaks(holds, lambda hold: hold.state)
    for i, streak in enumerate(streaks):
        state, start, end = streak[0].state, streak[0].start, streak[-1].end
        beside = [each[-1] for each in streaks[max(0, i - 1) : i] if each[-1].end == start]
        beside += [each[0] for each in streaks[i + 1 : i + 2] if each[0].start == end]
        beside_w = [hold.power_w for hold in beside if hold.state != "blank"]
        is_proven = (
            len(streak) >= rules.quiet_readings
            or not beside_w
            or 0 < streak[-1].power_w <= 0.8 * max(beside_w)
            or (len(streak) >= 3 and end - start >= 2 * HOUR)
        )
        is_quiet = is_proven if end - start >= rules.quiet_streak_ms else len(beside_w) < 2
        counts = {"quiet": is_quiet, "no_traffic": end - start >= rules.no_traffic_streak_ms}
        for hold in streak:
            hold.signal = state if counts.get(state, True) else "working"
    for waiting, otherwise in (("spinning", "cool"), ("cool", "working")):
        for streak in _streaks(holds, lambda hold: hold.signal):
            is_short = streak[-1].end - streak[0].start < rules.hung_streak_ms
            for hold in streak:
                if hold.signal == waiting and is_short:
                    hold.signal = otherwise


def _cut(hold, edges):
    grid = range(hold.start - hold.start % (5 * MINUTE), hold.end, 5 * MINUTE)
    cuts = sorted(
        {c for c in (hold.start, hold.end, hold.tail, *grid, *edges) if hold.start <= c <= hold.end}
    )
    for start, end in pairwise(cuts):
        segment = max((edge for edge in edges if edge <= start), default=0)
        yield {
            "start_ms": start,
            "end_ms": end,
            "hour": start // HOUR,
            "segment": segment,
            "signal": hold.signal,
            "busy_bp_ms": hold.util_bp * (end - start),
            "quiet_ms": (end - start) * (hold.state == "quiet"),
            "memory_mib_ms": hold.memory * (end - start),
            "peak_memory_mib": hold.memory,
            "w_ms": hold.power_w * (end - start),
            "powered_ms": (end - start) * (hold.power_w > 0),
            "has_traffic": hold.has_traffic,
            "read_at_ms": hold.at if hold.at < segment else None,
            "is_tail": start >= hold.tail,
        }


def _judge_windows(pieces, rules):
    def length(group):
        return sum(piece["end_ms"] - piece["start_ms"] for piece in group)

    def busy(group):
        return sum(piece["busy_bp_ms"] for piece in group)

    def by_segment(group):
        segments = defaultdict(list)
        for piece in group:
            segments[piece["segment"]].append(piece)
        return segments.values()

    def is_low(group):
        active = [piece for piece in group if piece["signal"] not in ("quiet", "blank")]
        return busy(active) < rules.stalled_util_bp * length(active)

    for _, cell in groupby(pieces, lambda piece: piece["start_ms"] // (5 * MINUTE)):
        cell = list(cell)
        observed = max(1, length(piece for piece in cell if piece["signal"] != "blank"))
        for part in by_segment(cell):
            for piece in part:
                piece["peak_5min_bp"] = busy(part) // observed
    for _, quarter in groupby(pieces, lambda piece: piece["start_ms"] // (15 * MINUTE)):
        quarter = list(quarter)
        for part in by_segment(quarter):
            signal = "low" if is_low(quarter) or is_low(part) else "busy"
            for piece in part:
                if piece["signal"] == "working":
                    piece["signal"] = signal
