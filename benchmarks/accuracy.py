"""Scores the ledger against the true costs of random simulated fleets.

Usage: python benchmarks/accuracy.py [FLEETS] [DAYS]
"""

import sys
import tempfile
from datetime import datetime
from pathlib import Path

from gpuledger.collectors.parsing.reader import ReadOptions
from gpuledger.pipelines.demo.exports import write_exports
from gpuledger.pipelines.demo.story import tell_story
from gpuledger.pipelines.demo.truth import score_ledger, true_costs
from gpuledger.pipelines.ingest.load import ingest
from gpuledger.pipelines.progress import Progress
from gpuledger.pipelines.storage.home import Home
from gpuledger.pipelines.storage.warehouse import open_warehouse
from gpuledger.pipelines.transform.build import build

INTERVALS_SECONDS = (10, 30, 60, 120, 300)


def main(fleets: int = 40, days: int = 4) -> None:
    misbooked, worst_errors, exact_bills = [], {}, 0
    for seed in range(100, 100 + fleets):
        interval_seconds = INTERVALS_SECONDS[seed % len(INTERVALS_SECONDS)]
        fleet = tell_story(seed, days, datetime(2026, 3, 27 + seed % 5))
        with tempfile.TemporaryDirectory() as folder:
            home, exports = Home.at(Path(folder, "home")), Path(folder, "exports")
            bill = write_exports(fleet, exports, interval_seconds)
            ingest(home, [exports], ReadOptions(), "auto", Progress())
            build(home, Progress())
            with open_warehouse(home) as warehouse:
                score = score_ledger(warehouse, true_costs(fleet))
                total = warehouse.execute("select sum(cost) from ledger").fetchall()[0][0]
        exact_bills += total == bill
        misbooked.append(score.misbooked_share)
        for category, error in score.error_by_category.items():
            worst_errors[category] = max(worst_errors.get(category, 0), error, key=abs)
        print(f"seed {seed}, every {interval_seconds} s: {score.misbooked_share:.2%} misbooked")
    print(f"\nLedger equals the bill exactly: {exact_bills} of {fleets}")
    print(f"Misbooked: mean {sum(misbooked) / fleets:.2%}, worst {max(misbooked):.2%}")
    for category, error in worst_errors.items():
        print(f"Worst error in {category}: {error:+.2%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
