"""When a server's answer was saved, going by its name."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.reader import Reading, ReadOptions

_CLOCK_TIME = re.compile(
    r"(?<!\d)(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[T_ -]?(\d\d)[-_:.]?(\d\d)(?:[-_:.]?(\d\d))?"
    r"(?!\d)(Z|\+\d\d:?\d\d|(?<=:\d\d)-\d\d:?\d\d)?"
)
_EPOCH_SECONDS = re.compile(r"(?<![0-9A-Za-z])1[5-9]\d{8}(?![0-9A-Za-z])")


def time_in_name(file: InputFile, options: ReadOptions) -> datetime | None:
    """The UTC time in a name such as `pods-20260302T1200Z.json`, or in its folder's."""
    moment = _time_as_written(file)
    zone = ZoneInfo(options.timezone or "UTC")
    return as_utc(moment.replace(tzinfo=moment.tzinfo or zone)) if moment else None


def take_time_in_name(reading: Reading) -> datetime | None:
    moment = _time_as_written(reading.file)
    reading.assumed_utc = bool(moment and not moment.tzinfo and not reading.options.timezone)
    return time_in_name(reading.file, reading.options)


def _time_as_written(file: InputFile) -> datetime | None:
    for name in (file.path.name, file.path.parent.name):
        if match := _CLOCK_TIME.search(name):
            year, month, day, hour, minute, second, offset = match.groups("")
            with suppress(ValueError):
                return datetime.fromisoformat(f"{year}{month}{day}T{hour}{minute}{second}{offset}")
        if match := _EPOCH_SECONDS.search(name):
            return datetime.fromtimestamp(int(match[0]), UTC)
    return None


def as_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
