"""The page that links the reports in a folder: each period's, and its teams'. It has no figures."""

import html
import re
from pathlib import Path

from gpuledger.models.settings.base import is_month
from gpuledger.reports import formats
from gpuledger.reports.pages.team_files import TEAM_FOLDER, is_team_file
from gpuledger.reports.render.html import render_index

INDEX_FILE = "index.html"
_HEAD_BYTES = 16_000


def index_of(folder: Path) -> str | None:
    """None if the folder has an index that somebody else wrote."""
    index = folder / INDEX_FILE
    if index.exists() and 'name="generator" content="gpuledger"' not in _head(index):
        return None
    months = sorted((path.name for path in folder.iterdir() if is_month(path.name)), reverse=True)
    return render_index(
        [
            {
                "title": _title(report)[1] if not month else formats.month(month),
                "folder": f"{month}/" if month else "",
                "teams": sorted(
                    (_title(page)[0], page.relative_to(folder).as_posix())
                    for page in (folder / month / TEAM_FOLDER).glob("*.html")
                    if is_team_file(page.name)
                ),
            }
            for month in [*months, ""]
            if (report := folder / month / "report.html").exists()
        ]
    )


def _title(page: Path) -> tuple[str, str]:
    """Its subject and period. They are read back, since other months were written earlier."""
    found = re.search("<title>([^<]*): ([^<]*)</title>", _head(page))
    return (html.unescape(found[1]), html.unescape(found[2])) if found else (page.stem, page.stem)


def _head(page: Path) -> str:
    with page.open("rb") as file:
        return file.read(_HEAD_BYTES).decode(errors="replace")
