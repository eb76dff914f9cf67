"""Saved answers of Prometheus, and saved scrapes of dcgm-exporter."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import polars as pl

from gpuledger.collectors.parsing.files import InputFile
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading, ReadOptions
from gpuledger.collectors.parsing.saved_answers import take_time_in_name, time_in_name
from gpuledger.collectors.telemetry.dcgm import (
    FORMAT,
    METRICS,
    POINT_SCHEMA,
    Series,
    readings_of,
    uses_of,
)
from gpuledger.collectors.telemetry.dcgm_labels import Hosts, Labels
from gpuledger.collectors.telemetry.prometheus_answers import parse_answers
from gpuledger.collectors.telemetry.token_counters import COUNTERS, counter_readings, thinned
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.samples import GPU_USES, SAMPLES
from gpuledger.models.stored.units import UNIT_COUNTS

_METRIC_LINE = re.compile(r"\s*(DCGM_\w+)(\{.*\})\s+(\S+)(?:\s+(\d+(?:\.\d+)?))?\s*")
_RESULT_TYPE = re.compile(r'"resultType"\s*:\s*"(matrix|vector)"|"metric"\s*:\s*\{')
_KNOWN_LABEL = re.compile(rf'"(DCGM_FI_\w+|UUID|modelName|{"|".join(COUNTERS)})"')
# The text format's times are milliseconds, and OpenMetrics' are seconds.
_MS_PER_UNIT_BY_DIGITS = {13: 1, 10: 1000}


def _read_answer(reading: Reading) -> None:
    answer = parse_answers(reading.snapshot.path.read_bytes(), reading.file)
    if answer.is_partial or answer.warnings:
        reading.warnings.append("the server warned that this answer may not be whole.")
    if answer.series.labels and not any("__name__" in each for each in answer.series.labels):
        raise GpuledgerError(
            f"{reading.file} names no metric, as happens after sum() or avg(). Query the bare "
            "metric, for example DCGM_FI_DEV_GPU_UTIL[1d]."
        )
    counters = counter_readings(answer.series)
    if counters.is_empty() or any(each.get("__name__") in METRICS for each in answer.series.labels):
        _keep(reading, answer.series)
    if not counters.is_empty():
        reading.rows[UNIT_COUNTS] = thinned([counters]).to_dicts()
        reading.rows_read += len(counters)


def _read_scrape(reading: Reading) -> None:
    from prometheus_client.parser import text_string_to_metric_families

    saved_ms = cache(lambda: _saved_ms(reading))
    positions: dict[str, int] = {}
    labels: list[Labels] = []
    points, bad_lines, untimed = [], [], set()
    with reading.snapshot.path.open(encoding="utf-8") as lines:
        for number, line in enumerate(lines, start=1):
            if line.lstrip().partition("{")[0] not in METRICS:
                continue
            match = _METRIC_LINE.fullmatch(line)
            try:
                if match is None:
                    raise ValueError(line)
                value, name = float(match[3]), match[1] + match[2]
                if name not in positions:
                    (family,) = text_string_to_metric_families(f"{name} 0\n")
                    labels.append({**family.samples[0].labels, "__name__": match[1]})
                    positions[name] = len(positions)
                ms = _time_ms(match[4], saved_ms)
            except (ValueError, LookupError):
                bad_lines.append(number)
                continue
            if not match[4] and name in untimed:
                raise GpuledgerError(
                    f"{reading.file} holds several scrapes with no times (line {number} repeats a "
                    "series). Save each under a name with its time, such as 20260302T1200Z.prom."
                )
            if not match[4]:
                untimed.add(name)
            points.append((positions[name], ms, value))
    if bad_lines:
        reading.skip_rows(
            len(bad_lines), f"unreadable lines: {len(bad_lines):,}, from line {bad_lines[0]}"
        )
    _keep(reading, Series(labels, pl.DataFrame(points, schema=POINT_SCHEMA, orient="row")))


def _time_ms(text: str | None, saved_ms: Callable[[], int]) -> int:
    if not text:
        return saved_ms()
    return round(float(text) * _MS_PER_UNIT_BY_DIGITS[len(text.partition(".")[0])])


def _saved_ms(reading: Reading) -> int:
    remedy = "Put the time in its name, as in node1-20260302T1200Z.prom."
    if moment := take_time_in_name(reading):
        return round(moment.replace(tzinfo=UTC).timestamp() * 1000)
    if not Path(reading.file.path).is_file():
        raise GpuledgerError(f"{reading.file} does not say when it was scraped. {remedy}")
    seconds = int(Path(reading.file.path).stat().st_mtime)
    reading.warnings.append(
        "it does not say when it was scraped, so the time of the file's last change was taken: "
        f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC. {remedy}"
    )
    return seconds * 1000


def _keep(reading: Reading, series: Series) -> None:
    fallback = reading.file.path.parent.name
    named = {Hosts().of(labels) for labels in series.labels}
    given = reading.options.host if len(named) == 1 else None
    if reading.options.host and len(named) > 1:
        reading.warnings.append("--host was not used, since it covers several hosts.")
    if named == {None} and not given:
        reading.assumed_host = fallback
    readings = readings_of(series, Hosts(given=given, fallback=fallback))
    if readings.unplaced_series:
        count = readings.unplaced_series
        reading.skip_rows(count, f"{count:,} series with no `gpu` label")
    elif readings.samples.is_empty():
        reading.warnings.append("it holds no utilisation, memory or power metric.")
    if exporters := readings.exporter_hosts():
        reading.warnings.append(
            f"its host, {exporters[0]}, is the exporter's pod and not the node. Load it again "
            "with --host, or match that name to its machine in a hosts file."
        )
    reading.connection.register("dcgm_samples", readings.samples.to_arrow())
    reading.queries[SAMPLES] = "from dcgm_samples"
    reading.rows[GPU_USES] = uses_of([readings.spans], None).to_dicts()
    reading.rows_read = len(readings.samples)


def _is_answer(head: Head) -> bool:
    text = "\n".join(head.lines)
    is_json = text.lstrip().startswith("{") and '"data"' in text
    return is_json and bool(_RESULT_TYPE.search(text) and _KNOWN_LABEL.search(text))


def _is_scrape(head: Head) -> bool:
    """A page or a log that only quotes some metrics is not one."""
    if "DCGM_" not in "".join(head.lines):
        return False
    lines = [line for line in head.lines if line.strip() and not line.startswith("#")]
    if not any(line.lstrip().startswith("DCGM_") and _METRIC_LINE.match(line) for line in lines):
        return False
    return sum(not re.match(r"\s*[\w:]+(\{|\s+\S+\s*\d*$)", line) for line in lines) <= max(
        3, len(lines) // 10
    )


def _subject(file: InputFile, options: ReadOptions) -> str | None:
    """Two scrapes of an idle GPU may be equal to the byte."""
    parts = (options.host, time_in_name(file, options))
    return " ".join(str(part) for part in parts if part) or None


READERS = (
    Reader(FORMAT, "Prometheus answer", (), _read_answer, options=("host",), sniffs=_is_answer),
    Reader(
        FORMAT,
        "DCGM scrape",
        (),
        _read_scrape,
        subject=_subject,
        options=("host", "timezone"),
        sniffs=_is_scrape,
    ),
)
