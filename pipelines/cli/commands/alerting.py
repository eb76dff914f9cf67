"""The alerts command."""

import sys
from datetime import date
from enum import StrEnum
from typing import Annotated

import typer

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.cli.options import HomeOption, console_progress, warn_if_behind
from gpuledger.pipelines.storage.home import Home

app = typer.Typer()


class AlertFormat(StrEnum):
    text = "text"
    json = "json"


@app.command()
def alerts(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Send and store nothing.")] = False,
    as_of: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="Replay the end of this UTC day.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="Replay every day from this one.")
    ] = None,
    snooze: Annotated[str | None, typer.Option(metavar="ID", help="Silence one alert.")] = None,
    days: Annotated[int, typer.Option(min=0, max=3660, help="How long a snooze lasts.")] = 7,
    output_format: Annotated[AlertFormat, typer.Option("--format")] = AlertFormat.text,
    home: HomeOption = None,
) -> None:
    """List what needs attention, and send what is new to each team."""
    from gpuledger.pipelines.alerts import delivery
    from gpuledger.pipelines.alerts.links import is_report_behind
    from gpuledger.reports.formats import counted
    from gpuledger.reports.text import alerts as alert_messages

    place, progress = Home.at(home or context.obj), console_progress()
    is_replay = as_of is not None or since is not None
    if snooze is not None:
        if dry_run or is_replay:
            raise GpuledgerError("--snooze cannot go with --dry-run, --as-of or --since.")
        print(f"Snoozed {snooze} until {delivery.snooze(place, snooze, days)}.")
        return
    warn_if_behind(place)
    is_json = output_format == AlertFormat.json
    write = alert_messages.write_as_json if is_json else alert_messages.write_text
    if dry_run or is_replay:
        write(delivery.preview(place, _day("--as-of", as_of), _day("--since", since)), sys.stdout)
        if not dry_run:
            progress.note("A replay sends nothing.")
        return
    result = delivery.deliver(place)
    write(result.alerts, sys.stdout)
    progress.say(f"Sent {counted(result.messages_sent, 'message')}.")
    if result.unrouted:
        progress.note(
            f"No route takes {result.unrouted} of these. Add [[alerts.routes]] to "
            f"{place.own_settings_file}; `gpuledger init` writes an example."
        )
    if any(alert.links for alert in result.alerts) and is_report_behind(place):
        progress.warn("The pages that these link to are missing or old. Run `gpuledger report`.")
    if result.failure:
        raise GpuledgerError(result.failure)


def _day(flag: str, text: str | None) -> date | None:
    if text is None:
        return None
    try:
        if 1970 <= (day := date.fromisoformat(text)).year < 9000:
            return day
    except ValueError:
        pass
    raise GpuledgerError(f"{flag} {text} is not a day. Write it as YYYY-MM-DD.")
