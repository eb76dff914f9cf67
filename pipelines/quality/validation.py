"""Runs checks through Great Expectations."""

from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from gpuledger.models.database import Connection
from gpuledger.pipelines.quality.check import Check, Expectation, Outcome

_MOST_SHOWN = 3


def validate(connection: Connection, checks: Sequence[Check]) -> list[Outcome]:
    import great_expectations as gx  # it takes seconds
    from great_expectations.data_context.types import base

    # Kept in memory, so that no project folder or cloud setting of the user's is picked up.
    context = gx.get_context(
        mode="ephemeral",
        project_config=base.DataContextConfig(
            store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            analytics_enabled=False,
            progress_bars=base.ProgressBarsConfig(globally=False),
        ),
    )
    frames = context.data_sources.add_pandas("warehouse").add_dataframe_asset("rows")
    batches = frames.add_batch_definition_whole_dataframe("all")

    def problems_of(check: Check) -> Iterator[str]:
        try:
            frame = connection.execute(check.query).df()
        except duckdb.Error as error:
            yield f"It could not be run: {str(error).splitlines()[0]}"
            return
        expectations = [
            getattr(gx.expectations, each.kind)(
                column=each.column, meta={"position": position}, **each.arguments
            )
            for position, each in enumerate(check.expectations)
        ]
        suite = gx.ExpectationSuite(check.name, expectations=expectations)
        results = batches.get_batch({"dataframe": frame}).validate(suite).results
        by_position = {each.expectation_config.meta["position"]: each for each in results}
        for position, expectation in enumerate(check.expectations):
            yield from _problems(expectation, by_position.get(position), frame)

    return [Outcome(check, tuple(problems_of(check))) for check in checks]


def _problems(expectation: Expectation, result: Any, frame: Any) -> Iterator[str]:
    column = expectation.column
    # Great Expectations reports an error as a result with no counts.
    if result is None or "unexpected_count" not in result.result:
        yield f"The expectation on {column} could not be run{_cause(result)}"
    elif not result.success:
        rows = result.result["partial_unexpected_index_list"]
        shown = dict.fromkeys(
            (f"{frame['subject'][row]}: " if "subject" in frame else "")
            + f"{column} is {frame[column][row]}, and must be {expectation.wording}."
            for row in rows
        )
        yield from list(shown)[:_MOST_SHOWN] or [f"{column} must be {expectation.wording}."]


def _cause(result: Any) -> str:
    details = getattr(result, "exception_info", None) or {}
    for each in (details, *details.values()):
        if hasattr(each, "get") and each.get("exception_message"):
            return f": {each['exception_message']}"
    return "."
