"""Parses the JSON that Prometheus' query API answers with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from gpuledger.collectors.parsing.documents import json_documents
from gpuledger.collectors.telemetry.common import FIRST_SECOND, LAST_SECOND
from gpuledger.collectors.telemetry.dcgm import POINT_SCHEMA, Series
from gpuledger.models.errors import GpuledgerError

# Points are nearly all of an answer, and as Python objects they take ten times the time and memory.
_POINTS = re.compile(rb'"values?"\s*:\s*(\[[^}]*\])(?=\s*(?:}|,\s*"[a-z]+"\s*:))')
_PUNCTUATION = b'[]" \t\r\n'


@dataclass(frozen=True)
class Answer:
    series: Series
    warnings: list[str]
    is_partial: bool


def parse_answers(body: bytes, where: object) -> Answer:
    texts: list[str] = []

    def take_points(match: re.Match[bytes]) -> bytes:
        points = match[1]
        texts.append(points.translate(None, _PUNCTUATION).decode(errors="replace"))
        # The line ends stay, for the line numbers of messages. Finding none beats counting them.
        line_ends = points.count(b"\n") if b"\n" in points else 0
        return b'"points":%d' % (len(texts) - 1) + b"\n" * line_ends

    outline = _POINTS.sub(take_points, body).decode(errors="replace")
    documents = list(json_documents(outline, where))
    try:
        results = [result for document in documents for result in _results(document, where)]
        labels = [
            {key: str(text or "") for key, text in each["metric"].items()} for each in results
        ]
        points = _points([_text_of_points(each, texts) for each in results])
        warnings = [str(text) for each in documents for text in each.get("warnings") or ()]
    except (AttributeError, KeyError, TypeError, IndexError, ValueError, RecursionError):
        raise GpuledgerError(f"{where} is not laid out as a Prometheus answer is.") from None
    return Answer(
        Series(labels, points), warnings, any(each.get("isPartial") for each in documents)
    )


def _results(document: Any, where: object) -> Iterator[Any]:
    if document.get("status") == "error":
        raise GpuledgerError(
            f"{where} holds an error, and no data: {str(document.get('error'))[:200]!r}"
        )
    results = document["data"]["result"]
    if not isinstance(results, list | None):
        raise TypeError("the result is not a list")
    yield from results or ()


def _text_of_points(result: Any, texts: list[str]) -> str:
    if "points" in result:
        return str(texts[result["points"]])
    if result.get("values") or result.get("value"):
        raise TypeError("the points are not a list")
    return ""


def _points(texts: list[str]) -> pl.DataFrame:
    cells = (
        pl.DataFrame({"text": texts}, schema={"text": pl.String})
        .with_row_index("series")
        .filter(pl.col("text") != "")
        .select(
            "series", cell=pl.col("text").str.split(",").cast(pl.List(pl.Float64), strict=False)
        )
    )
    if (cells["cell"].list.len() % 2 == 1).any():
        raise ValueError("a point is not a pair")
    flat = cells.explode("cell")
    return (
        flat.gather_every(2)
        .with_columns(value=flat["cell"].gather_every(2, offset=1))
        .filter(pl.col("cell").is_between(FIRST_SECOND, LAST_SECOND, "left"))
        .select("series", ms=(pl.col("cell") * 1000).round(), value="value")
        .cast(POINT_SCHEMA)
    )
