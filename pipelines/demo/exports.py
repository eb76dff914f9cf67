"""Writes a simulated fleet as the files that a user would bring."""

import shutil
from decimal import Decimal
from pathlib import Path

from gpuledger.models.errors import GpuledgerError
from gpuledger.pipelines.demo.bill_export import write_bill, write_plain_costs
from gpuledger.pipelines.demo.run_exports import write_run_records
from gpuledger.pipelines.demo.sample_export import write_samples
from gpuledger.pipelines.demo.settings_export import demo_settings
from gpuledger.pipelines.demo.story import tell_story
from gpuledger.pipelines.demo.token_export import write_token_counters
from gpuledger.pipelines.demo.world import Fleet
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.migrations import open_store

_DEMO_INTERVAL_SECONDS = 120


def write_exports(fleet: Fleet, folder: Path, interval_seconds: int) -> Decimal:
    """Returns the effective cost of the AWS bill."""
    write_run_records(fleet, folder)
    write_samples(fleet, folder / "gpu", interval_seconds)
    write_plain_costs(fleet, folder / "costs.csv")
    return write_bill(fleet, folder / "billing")


def set_up_demo(home: Home, seed: int, progress: Progress) -> None:
    """Writes the exports to `home.demo_exports`, and forgets any earlier demo."""
    with home.writing(progress) as scratch, progress.working("Simulating three months"):
        store = open_store(home, scratch)
        if store.live and not store.is_simulated:
            raise GpuledgerError(
                f"{home.folder} holds your own data, and the demo must not mix with it. Give the "
                "demo a home of its own: gpuledger demo --home gpuledger-demo"
            )
        shutil.rmtree(home.demo_exports, ignore_errors=True)
        fleet = tell_story(seed, with_poor_choices=True)
        write_token_counters(fleet, home.demo_exports / "prometheus")
        write_exports(fleet, home.demo_exports, _DEMO_INTERVAL_SECONDS)
        settings = demo_settings(home.demo_exports)
        home.demo_settings_file.write_text(settings, encoding="utf-8")
        store.clear()
        store.is_simulated = True
        store.commit(scratch)
