"""The check command."""

from typing import Annotated

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.cli.options import HomeOption, console_progress, warn_if_behind
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()


@app.command()
def check(
    context: typer.Context,
    build: Annotated[
        bool, typer.Option("--build", help="Build first, and publish only if no check blocks it.")
    ] = False,
    docs: Annotated[
        bool, typer.Option("--docs", help="Write the results as Data Docs, in the home's reports.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Run the data-quality checks on the warehouse."""
    from gpuledger.pipelines.quality.data_docs import data_docs_file
    from gpuledger.pipelines.quality.validation import check_published
    from gpuledger.pipelines.transform.build import build_and_check
    from gpuledger.reports.formats import counted
    from gpuledger.reports.render.tables import printable

    place, progress = Home.at(home or context.obj), console_progress()
    if not build:
        warn_if_behind(place, "Add --build.")
    verdict = build_and_check(place, progress, docs) if build else check_published(place, docs)
    troubled = sorted(
        (each for each in verdict.outcomes if each.problems), key=lambda each: not each.blocks
    )
    for outcome in troubled:
        print(printable(outcome.describe()), end="\n\n")
    print(
        f"{counted(len(verdict.outcomes), 'check')}: {len(verdict.outcomes) - len(troubled)} "
        f"passed, {len(troubled) - len(verdict.blocking)} warned, {len(verdict.blocking)} failed."
    )
    if docs and verdict.rows_by_model:
        print(f"Data Docs: {data_docs_file(place)}")
    if verdict.blocking:
        raise GpuledgerError(
            f"A blocking check failed: {', '.join(verdict.blocking)}."
            + " The warehouse was left as it was." * (build and not verdict.was_built)
        )
