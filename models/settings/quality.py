"""The limits of the data-quality checks."""

from typing import Literal

from gpuledger.models.settings.base import Percent, Section

Advisory = Literal[
    "freshness", "telemetry_coverage", "unowned_spend", "unmatched_spend", "invoices_tie"
]


class Quality(Section):
    min_coverage_pct: Percent = 80
    max_unowned_pct: Percent = 10
    max_unmatched_pct: Percent = 10
    blocking: tuple[Advisory, ...] = ()
