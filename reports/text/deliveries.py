"""The message that goes with a delivered report."""

from collections.abc import Sequence

from gpuledger.reports import formats
from gpuledger.reports.queries.figures import UNOWNED
from gpuledger.reports.render.tables import printable


def subject(month: str, edition: str, team: str | None) -> str:
    return f"GPU spend, {formats.month(month)} ({edition}){_of(team)}"


def body(month: str, revision: int | None, team: str | None, stamp: Sequence[str]) -> str:
    if team is None:
        what = "Attached are the report, the chargeback and the journal"
    else:
        what = "Attached is the page, as HTML to open in a browser and as PDF,"
    paragraphs = [f"{what} for {formats.month(month)}{_of(team)}."]
    if revision is None:
        paragraphs.append("This is a draft. The month is not closed, so its figures may change.")
    if team is None and revision is None:
        paragraphs.append("Do not post this journal. Post the one that comes with the close.")
    if team is None and revision and revision > 1:
        paragraphs.append(
            "If you posted an earlier revision's journal, do not post this one. It equals that "
            "journal plus the true-ups."
        )
    return "\n\n".join([*paragraphs, "\n".join(stamp)])


def _of(team: str | None) -> str:
    if team is None:
        return ""
    return ": no owner" if team == UNOWNED else f": team {printable(' '.join(team.split()))}"
