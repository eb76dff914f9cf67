"""The dispute command."""

from pathlib import Path
from typing import Annotated

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.cli.options import HomeOption, print_text, require_utf8
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()


@app.command()
def dispute(
    context: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run id or attempt key.")
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the verdict is wrong.")] = "",
    author: Annotated[str, typer.Option(metavar="NAME", help="Who says so.")] = "",
    category: Annotated[
        str, typer.Option(metavar="NAME", help="What its waste should count as.")
    ] = "productive",
    file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="File one that a team's page saved.")
    ] = None,
    approve: Annotated[str | None, typer.Option(metavar="ID", help="Approve one.")] = None,
    reject: Annotated[str | None, typer.Option(metavar="ID", help="Reject one.")] = None,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who approves or rejects it.")] = "",
    home: HomeOption = None,
) -> None:
    """Object to a run's verdict, or decide an objection. Alone, list the pending ones."""
    from pydantic import ValidationError

    from gpuledger.models.settings.disputes import Dispute, problems_of, read_dispute
    from gpuledger.pipelines import disputes

    place = Home.at(home or context.obj)
    if sum(each is not None for each in (run, file, approve, reject)) > 1:
        raise GpuledgerError("Give only one of RUN, --file, --approve and --reject.")
    if run is None and (reason or author or category != "productive"):
        raise GpuledgerError("--reason, --author and --category go with a run's id.")
    if run is not None and not (reason and author):
        raise GpuledgerError("A dispute needs --reason and --author.")
    if bool(by) != bool(approve or reject):
        raise GpuledgerError("--approve and --reject need --by NAME, and only they take it.")
    require_utf8(f"{run}{reason}{author}{by}", "The text")
    try:
        if decided := approve or reject:
            path = disputes.decide(place, decided, by, is_approved=bool(approve))
            step = "\nNext: gpuledger build" if approve else ""
            print_text(f"{'Approved' if approve else 'Rejected'} by {by}: {path}{step}")
        elif run is not None or file:
            words = {"run": run, "reason": reason, "author": author, "category": category}
            new = read_dispute(file, Dispute) if file else Dispute.model_validate(words)
            path = disputes.file_dispute(place, new)
            print_text(
                f"Filed {path}\nIt changes nothing until: "
                f"gpuledger dispute --approve {path.stem} --by NAME"
            )
        else:
            print_text(disputes.describe_pending(place) or "No dispute is pending.")
    except ValidationError as error:
        raise GpuledgerError(problems_of(error).replace("decided_by", "--by")) from None
