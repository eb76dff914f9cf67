"""Slurm's notations for node lists, GPU allocations, durations and times."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import product
from math import prod
from zoneinfo import ZoneInfo

from gpuledger.collectors.node.labels import labels_text
from gpuledger.collectors.parsing.gpu_shares import share_of
from gpuledger.collectors.parsing.limits import FIRST_TIME, LAST_TIME, MAX_NODES
from gpuledger.collectors.parsing.saved_answers import as_utc

_EPOCH = datetime(1970, 1, 1)
SECOND = timedelta(seconds=1)
"""Multiplying it is three times as quick as making a timedelta."""
_PAIR = re.compile(
    r"""(?:^|[\s,;{])"?([A-Za-z][\w./-]*)"? ?[=:] ?(?:"([^"]*)"|(?!//)([^\s,;"}]+))"""
)
_NO_VALUE = {"", "unknown", "none", "none assigned", "n/a", "invalid", "(null)"}
# Besides shard and mps, a site may count its GPUs under a name of its own, such as gres/vgpu.
_PART_OF_A_GPU = re.compile(
    r"(?:^|,)(?:gres/)?(?!gpu_?(?:mem|util))(shard|mps|[\w.-]*(?:gpu|mig|nvidia)[\w.-]*)"
    r"(?::[^,=]+)?[=:]([1-9]\d{0,8})(K?)"
)


@dataclass(frozen=True)
class GpuAllocation:
    count: int
    model: str | None = None
    share: float = 1.0
    """The part of a GPU that each of the `count` is."""
    share_resource: str | None = None
    """Such as shard or mps, where it holds `share_units` of these and no whole GPU."""
    share_units: int = 0


@lru_cache(maxsize=4096)
def expand_nodes(node_list: str) -> tuple[str, ...]:
    """`node[01-02,07],gpu-2` is node01, node02, node07 and gpu-2."""
    if node_list.lower() in _NO_VALUE:
        return ()
    if not re.fullmatch(r"([^\[\]+]|\[\d+(-\d+)?(,\d+(-\d+)?)*\])*", node_list):
        raise ValueError("is not a whole node list")
    nodes: list[str] = []
    for group in re.findall(r"(?:[^,\[]|\[.*?\])+", node_list):
        choices = [
            _expand_ranges(piece) if position % 2 else [piece]
            for position, piece in enumerate(re.split(r"[\[\]]", group))
        ]
        if len(nodes) + prod(map(len, choices)) > MAX_NODES:
            raise ValueError(f"names more than {MAX_NODES:,} nodes")
        nodes += ("".join(pieces) for pieces in product(*choices))
    return tuple(dict.fromkeys(nodes))


def _expand_ranges(ranges: str) -> list[str]:
    numbers: list[str] = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        members = range(int(first), int(last or first) + 1)
        if not members:
            raise ValueError("has a range that runs backwards")
        if len(numbers) + members.stop - members.start > MAX_NODES:
            raise ValueError(f"names more than {MAX_NODES:,} nodes")
        numbers += (str(number).zfill(len(first)) for number in members)
    return numbers


@lru_cache(maxsize=4096)
def parse_gpus(resources: str) -> GpuAllocation:
    """From TRES (`gres/gpu:a100=1,gres/gpu=1`, which is one GPU) or old GRES (`gpu:a100:1`)."""
    untyped, typed = None, {}
    for item in resources.split(","):
        if not re.match(r"(gres/)?gpu[:=]", item):
            continue
        match = re.fullmatch(r"(?:gres/)?gpu(?::(.+))?[=:](\d{1,6})(\(.*\))?", item)
        if match is None:
            raise ValueError("has no whole number of GPUs")
        if match[1]:
            typed[match[1]] = int(match[2])
        else:
            untyped = int(match[2])
    count = sum(typed.values()) if untyped is None else untyped
    if not count and (part := _PART_OF_A_GPU.search(resources)):
        return GpuAllocation(0, None, 1.0, part[1], int(part[2]) * (1024 if part[3] else 1))
    if not any(typed.values()):
        return GpuAllocation(count)
    share = sum(share_of(model) * number for model, number in typed.items()) / sum(typed.values())
    return GpuAllocation(count, max(typed, key=lambda model: typed[model]), share)


@lru_cache(maxsize=4096)
def parse_duration_seconds(text: str) -> int | None:
    """`[DD-[HH:]]MM:SS`, or plain seconds."""
    if text.isdecimal() and len(text) <= 10:
        return int(text)
    if text.lower() in _NO_VALUE or text.lower() in ("unlimited", "partition_limit"):
        return None
    match = re.fullmatch(r"(?:(\d{1,5})-)?(?:(?:(\d{1,5}):)?(\d\d?):)?(\d{1,10})(?:\.\d+)?", text)
    if match is None:
        raise ValueError("is not a duration")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def parse_time(zone: ZoneInfo | None, text: str) -> tuple[datetime, ...]:
    """The UTC times that the text can mean: none, one, or two in the hour that clocks repeat."""
    if text == "0" or text.lower() in _NO_VALUE:
        return ()
    try:
        if text.isdigit():
            moment, zone = _EPOCH + int(text) * SECOND, None
        else:
            moment = datetime.fromisoformat(text.replace("/", "-"))
        if not FIRST_TIME.year <= moment.year < LAST_TIME.year:
            raise ValueError
    except (ValueError, OverflowError, OSError):
        raise ValueError("is not a time, such as 2026-03-30T14:00:00") from None
    if moment.tzinfo:
        return (as_utc(moment),)
    if zone is None:
        return (moment,)
    first = moment - (zone.utcoffset(moment) or timedelta())
    second = moment - (zone.utcoffset(moment.replace(fold=1)) or timedelta())
    return (first, second) if first < second else (first,)


@lru_cache(maxsize=4096)
def parse_labels(comment: str, wckey: str) -> str | None:
    """A comment may hold `key=value` or `key:value` pairs, as JSON too. A star marks a default."""
    pairs = [(key, quoted or bare) for key, quoted, bare in _PAIR.findall(comment[:4096])]
    whole = [] if pairs else [("comment", comment)]
    return labels_text([*pairs, ("wckey", wckey.lstrip("*")), *whole])
