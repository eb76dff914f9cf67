"""What a home holds, and whether its warehouse is current."""

from collections.abc import Mapping
from datetime import datetime

from gpuledger.models.settings import load_settings
from gpuledger.models.settings.base import Source
from gpuledger.models.settings.sources import with_home_spool
from gpuledger.pipelines.disputes import describe_pending
from gpuledger.pipelines.storage.fingerprint import is_up_to_date
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.store import Store
from gpuledger.pipelines.storage.warehouse import open_warehouse, warehouse_fault
from gpuledger.reports.queries.figures import read_figures
from gpuledger.reports.queries.status import (
    read_label_keys,
    read_latest_by_source,
    read_scheduler_ties,
)
from gpuledger.reports.render.tables import text_table
from gpuledger.reports.text import terminal

_BUILD = "Next: gpuledger build"


def describe_home(home: Home) -> str:
    # Loaded first, so that a mistake in the settings shows here even with no data.
    sources = with_home_spool(load_settings(home.settings_file).sources, home.folder)
    store = Store(home)
    blocks = [_pulls(sources, store)] if sources else []
    if damaged := store.damaged_files():
        state, step = store.describe_damage(damaged), "Next: gpuledger ingest PATH..."
    elif fault := warehouse_fault(home):
        state, step = fault, _BUILD
    elif home.warehouse.exists():
        with open_warehouse(home) as connection:
            figures = read_figures(connection)
            blocks.append(terminal.status(figures, read_latest_by_source(connection)))
            blocks += map(terminal.scheduler_tie, read_scheduler_ties(connection))
            if keys := read_label_keys(connection):
                blocks.append(terminal.label_keys(keys))
        if is_up_to_date(home):
            state, step = "The warehouse is up to date.", terminal.next_step(figures)
        else:
            state, step = "The warehouse is behind the data or the settings.", _BUILD
    elif store.live:
        state = f"Data is loaded, but not built yet: there is no {home.warehouse.name}."
        step = _BUILD
    else:
        state = "Nothing is loaded yet."
        step = "Next: gpuledger collect" if sources else "Next: gpuledger analyze FOLDER"
    blocks += filter(None, [describe_pending(home)])
    return "\n\n".join([f"Home: {home.folder}\n{state}", *blocks, step])


def _pulls(sources: Mapping[str, Source], store: Store) -> str:
    rows = []
    for name, source in sources.items():
        pulled_at = store.collected.get(name, {}).get("collected_at")
        when = (
            f"{datetime.fromisoformat(pulled_at):%Y-%m-%d %H:%M}"
            if pulled_at
            else f"none yet. Run `gpuledger collect {name}`"
        )
        rows.append((f"{name} ({source.model_dump()['type']})", when))
    return "\n".join(["Last good pull of each source (UTC)", *text_table(rows, indent=2)])
