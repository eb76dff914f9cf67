"""What a home holds, and whether its warehouse is current."""

from gpuledger.models.settings import load_settings
from gpuledger.pipelines.freshness import is_up_to_date
from gpuledger.pipelines.home import Home
from gpuledger.pipelines.warehouse import open_warehouse
from gpuledger.reports import terminal
from gpuledger.reports.figures import read_figures


def describe_home(home: Home) -> str:
    load_settings(home.settings_file)  # so that a mistake in them shows here, even with no data
    heading = f"Home: {home.folder}"
    if not home.warehouse.exists():
        if home.index_file.exists():
            return f"{heading}\nFiles are loaded, but not built yet.\nNext: gpuledger build"
        return f"{heading}\nNothing is loaded yet.\nNext: gpuledger analyze FOLDER"
    with open_warehouse(home) as connection:
        figures = read_figures(connection)
        details = terminal.status(connection, figures)
    if is_up_to_date(home):
        state, step = "up to date", terminal.next_step(figures)
    else:
        state, step = "behind the data or the settings", "Next: gpuledger build"
    return f"{heading}\nThe warehouse is {state}.\n\n{details}\n\n{step}"
