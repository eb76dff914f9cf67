"""The speed of `report`, which writes a page and a PDF for each team."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl
from fleet import Fleet
from harness import Bench, Comparison, Cost, gpuledger


def report_teams(bench: Bench) -> Iterator[Comparison]:
    teams = round(300 * bench.scale)
    fleet = Fleet(8 * -(-teams * 3 // 16), 3)  # 1.5 GPUs and about 15 runs a team
    many, few = (_report(bench, fleet, count) for count in (teams, 3))
    yield Comparison(f"report with {teams} teams", many, "the same runs in 3 teams", few)


def _report(bench: Bench, fleet: Fleet, teams: int) -> Cost:
    exports = bench.once(f"{fleet.name}-{teams}-teams", partial(_write, fleet, teams))
    home = bench.new_folder()
    gpuledger("ingest", exports, "--home", home)
    gpuledger("build", "--home", home)
    return gpuledger("report", "--home", home)


def _write(fleet: Fleet, teams: int, folder: Path) -> None:
    fleet.write(folder)
    for path in (folder / "runs").iterdir():
        runs = pl.read_csv(path, infer_schema=False)
        runs.with_columns(team=pl.format("team{}", pl.row_index() % teams)).write_csv(path)


CASES = (report_teams,)
