"""Sends a month's report to finance and to the teams, once for each revision."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from gpuledger.models.database import fetch_value
from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.settings.alerts import Route
from gpuledger.models.settings.deliveries import Delivery
from gpuledger.pipelines.alerts import routing
from gpuledger.pipelines.alerts.state import Message
from gpuledger.pipelines.export.places import S3Place
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.report import Report
from gpuledger.pipelines.storage.home import Home, move_into_place
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.reports.pages.team_files import team_file_stem
from gpuledger.reports.text import deliveries as wording

_FINANCE_FILES = ("report.pdf", "chargeback.csv", "journal.csv")


class Receipt(BaseModel, frozen=True):
    month: str
    edition: str
    team: str | None
    """None for the finance copy."""
    recipient: str
    """A mail address, an S3 location, or a hash of any other url, which may hold secrets."""


class _Log(BaseModel):
    """`data/deliveries.json`. Backups include it, and changing it calls for no new build."""

    format_version: int = 1
    sent: list[tuple[datetime, Receipt]] = []


@dataclass(frozen=True)
class _Parcel:
    """The finance copy, or one team's page."""

    month: str
    edition: str
    files: dict[str, Path]
    """By their names below the report's folder."""
    message: Message


@dataclass
class DeliveryResult:
    edition: str
    sent: int = 0
    sent_before: int = 0
    failures: list[str] = field(default_factory=list)

    @property
    def failure(self) -> str | None:
        advice = "Deliver again to retry these. What was sent will not be sent again."
        return "\n".join([*dict.fromkeys(self.failures), advice]) if self.failures else None


def deliveries_of(home: Home) -> Sequence[Delivery]:
    return load_settings(home.settings_file).report.deliveries


def last_full_month(home: Home) -> str | None:
    """The ledger's latest month that is over."""
    with open_warehouse(home) as warehouse:
        query = "select max(month) from ledger where month < ?"
        month: str | None = fetch_value(warehouse, query, [f"{datetime.now(UTC):%Y-%m}"])
    return month


def deliver_report(home: Home, report: Report, progress: Progress) -> DeliveryResult:
    """One recipient's failure does not stop the others."""
    month = report.figures.month
    assert month
    result = DeliveryResult(_edition(home, month, report.revision, datetime.now(UTC).date()))
    # Not the home's lock, so that a slow mail server cannot block a build.
    with FileLock(home.folder / "deliveries.lock"):
        log = _read_log(home)
        done = {receipt for _, receipt in log.sent}
        for number, delivery in enumerate(deliveries_of(home), 1):
            name = f"Delivery {number}"
            if report.revision is None and not delivery.drafts:
                progress.note(f"{name} takes no drafts. It waits for `gpuledger close {month}`.")
                continue
            try:
                senders = _senders(delivery)
            except GpuledgerError as error:
                result.failures.append(f"{name} failed: {error}")
                continue
            for team in _teams_for(delivery, report, name, progress):
                parcel = _parcel(report, month, result.edition, team)
                for recipient, send in senders.items():
                    receipt = Receipt(
                        month=month, edition=result.edition, team=team, recipient=recipient
                    )
                    if receipt in done:
                        result.sent_before += 1
                        continue
                    try:
                        send(parcel)
                    except GpuledgerError as error:
                        what = "the finance copy" if team is None else f"the page of {team!r}"
                        result.failures.append(f"{name}, {what} to {recipient}, failed: {error}")
                        continue
                    done.add(receipt)
                    log.sent.append((datetime.now(UTC).replace(microsecond=0), receipt))
                    _write_log(home, log)
                    result.sent += 1
    return result


def _edition(home: Home, month: str, revision: int | None, today: date) -> str:
    """Each edition is sent once. A preview must not use up the draft of the whole month."""
    if revision:
        edition = f"revision {revision}"
    else:
        edition = "draft" if month < f"{today:%Y-%m}" else f"draft of {today}"
    return f"simulated {edition}" if Store(home).is_simulated else edition


def _teams_for(
    delivery: Delivery, report: Report, name: str, progress: Progress
) -> Iterator[str | None]:
    if delivery.teams is None:
        yield None
        return
    chosen: set[str] = set()
    for pattern in delivery.teams:
        # Stricter than an alert route: `ml[1]` must not match `ml1`, nor `ml` match `ML`.
        regex = ".*".join(map(re.escape, pattern.split("*")))
        matches = {team for team in report.teams if re.fullmatch(regex, team, re.DOTALL)}
        if not matches:
            progress.warn(f"{name} names the team {pattern!r}, which has no page for this month.")
        chosen |= matches
    yield from sorted(chosen)


def _parcel(report: Report, month: str, edition: str, team: str | None) -> _Parcel:
    names: Sequence[str] = _FINANCE_FILES
    if team is not None:
        names = [f"{team_file_stem(team)}.{extension}" for extension in ("html", "pdf")]
    message = Message(
        team=team,
        rule=None,
        title=wording.subject(month, edition, team),
        body=wording.body(month, report.revision, team, report.stamp),
    )
    files = {name: report.path.parent / name for name in names}
    return _Parcel(month, edition, files, message)


def _senders(delivery: Delivery) -> dict[str, Callable[[_Parcel], None]]:
    """By recipient. Each mail address is one, so that a retry mails only those that it missed."""
    route = Route(url=delivery.url)
    url = routing.expanded_url(route)
    if url.startswith("s3://"):
        if not re.fullmatch(r"s3://[\w.-]+(/[^?@]*)?", url):
            raise GpuledgerError("write its url as s3://bucket/prefix, with no keys or query")
        return {url.rstrip("/"): partial(_upload, S3Place(url, delivery))}
    addresses = routing.mail_addresses(route)
    return {address: partial(_attach, route, address) for address in addresses} or {
        f"url {routing.route_digest(route)}": partial(_attach, route, None)
    }


def _upload(bucket: S3Place, parcel: _Parcel) -> None:
    for name, path in parcel.files.items():
        bucket.put(f"{parcel.month}/{name}", path, edition=parcel.edition)


def _attach(route: Route, address: str | None, parcel: _Parcel) -> None:
    routing.send(route, parcel.message, list(parcel.files.values()), address)


def _log_file(home: Home) -> Path:
    return home.data / "deliveries.json"


def _read_log(home: Home) -> _Log:
    path = _log_file(home)
    try:
        return _Log.model_validate_json(path.read_bytes()) if path.exists() else _Log()
    except ValidationError:
        raise GpuledgerError(
            f"{path} is damaged, so nothing was sent. Restore it from a backup, or delete it, and "
            "the report will be sent to everyone once more."
        ) from None


def _write_log(home: Home, log: _Log) -> None:
    draft = _log_file(home).with_name(".deliveries.json")
    draft.write_text(log.model_dump_json(indent=1), encoding="utf-8")
    move_into_place(draft, _log_file(home))
