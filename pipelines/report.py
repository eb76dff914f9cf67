"""Writes the report from the published warehouse."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.settings.base import check_month
from gpuledger.pipelines.close.snapshots import use_closed_books
from gpuledger.pipelines.disputes import read_pending
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.fingerprint import is_up_to_date
from gpuledger.pipelines.storage.home import Home, move_into_place
from gpuledger.pipelines.storage.warehouse import is_simulated, open_warehouse
from gpuledger.reports.document import Document
from gpuledger.reports.index import INDEX_FILE, index_of
from gpuledger.reports.pages.compose import compose
from gpuledger.reports.pages.run_evidence import RunEvidence
from gpuledger.reports.pages.team_files import TEAM_FOLDER, is_team_file
from gpuledger.reports.queries.chargeback import chargeback_csv
from gpuledger.reports.queries.figures import Figures, read_figures
from gpuledger.reports.queries.journal import journal_csv, true_up_csv
from gpuledger.reports.render.html import render_html
from gpuledger.reports.render.pdf import PdfWriter


@dataclass(frozen=True)
class Report:
    path: Path
    """Of report.html. The other files lie beside it."""
    figures: Figures
    stamp: Sequence[str]
    revision: int | None
    """None unless the report is of one closed month."""
    teams: Sequence[str]
    """Those that have a page."""


def write_report(
    home: Home,
    month: str | None = None,
    folder: Path | None = None,
    progress: Progress | None = None,
    revision: int | None = None,
) -> Report:
    check_month(month)
    pdf = _pdf_writer(home)
    # An old revision must not take the place of the month's current report.
    folder = folder or home.reports / (month or "") / (f"revision-{revision}" if revision else "")
    folder = folder.resolve()
    with open_warehouse(home) as connection:
        try:
            revision = use_closed_books(connection, home, month, revision)
            figures = read_figures(connection, month)
            documents = compose(connection, figures, revision, is_simulated(connection))
            evidence = RunEvidence(connection, month, read_pending(home).by_id)
            tables = {
                "chargeback.csv": chargeback_csv(connection, month),
                "journal.csv": journal_csv(connection, month),
            }
            if revision or not month:
                tables["true-up.csv"] = true_up_csv(connection, month, revision)
        except (duckdb.CatalogException, duckdb.BinderException):
            if is_up_to_date(home):
                raise
            raise GpuledgerError(
                f"{home.warehouse} was built by another version. Run `gpuledger build`."
            ) from None
    _write_all_or_none(folder, _files(documents, evidence, tables, pdf))
    _write_index(folder.parent if month and folder == (home.reports / month).resolve() else folder)
    if progress and (words := pdf.words_without_glyphs()):
        progress.warn(
            f"No font has all the characters of {', '.join(words)}, so the PDFs show boxes for "
            "them. Install one that has, such as Noto Sans, or name its folder in "
            f'{home.settings_file}: font_folders = ["/path/to/fonts"] under [report].'
        )
    teams = [each.team for each in documents.values() if each.team is not None]
    return Report(folder / "report.html", figures, documents["report"].stamp, revision, teams)


def _pdf_writer(home: Home) -> PdfWriter:
    settings = load_settings(home.settings_file).report
    folders = [home.folder / folder.expanduser() for folder in settings.font_folders]
    for folder in folders:
        if not folder.is_dir():
            raise GpuledgerError(
                f"{home.settings_file}: `report.font_folders` names {folder}, which is not a "
                "folder. Name the folder that holds the .ttf, .otf or .ttc files."
            )
    return PdfWriter(folders, settings.use_system_fonts)


def _files(
    documents: dict[str, Document], evidence: RunEvidence, tables: dict[str, str], pdf: PdfWriter
) -> Iterator[tuple[str, bytes]]:
    for name, table in tables.items():
        yield name, table.encode()
    for name, document in documents.items():
        yield f"{name}.html", render_html(document, evidence.of_page(name)).encode()
        yield f"{name}.pdf", pdf.render(document)


def _write_index(folder: Path) -> None:
    if (index := index_of(folder)) is not None:
        with TemporaryDirectory(prefix=".report-", dir=folder) as scratch:
            draft = Path(scratch, INDEX_FILE)
            draft.write_text(index, encoding="utf-8")
            move_into_place(draft, folder / INDEX_FILE)


def _write_all_or_none(folder: Path, files: Iterable[tuple[str, bytes]]) -> None:
    """A PDF from one run must never lie beside the CSV of another."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".report-", dir=folder) as scratch:
            drafts = {}
            for position, (name, content) in enumerate(files):
                drafts[folder / name] = Path(scratch, str(position))
                drafts[folder / name].write_bytes(content)
            _replace_all(drafts)
        for path in (folder / TEAM_FOLDER).glob("*"):
            if path not in drafts and is_team_file(path.name):
                path.unlink(missing_ok=True)  # of a team that was renamed, or of another month
    except OSError as error:
        raise GpuledgerError(
            f"Cannot write the report to {error.filename2 or error.filename or folder}: "
            f"{error.strerror}. Close any program that has it open, or name another folder "
            "with --out."
        ) from None


def _replace_all(drafts: dict[Path, Path]) -> None:
    replaced = []
    try:
        for path, draft in drafts.items():
            if path.exists():
                shutil.copy2(path, draft.with_suffix(".old"))
            move_into_place(draft, path)
            replaced.append(path)
    except BaseException:
        for path in replaced:
            earlier = drafts[path].with_suffix(".old")
            if earlier.exists():
                earlier.replace(path)
            else:
                path.unlink()
        raise
