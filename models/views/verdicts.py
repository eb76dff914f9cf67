"""How sure the verdicts are, and what they rest on."""

from gpuledger.models.schema import MONEY, Column, Table
from gpuledger.models.views.ledger import LEDGER

WASTE_RANGE = Table(
    "waste_range",
    "One row per month, team and currency in which something could be judged",
    (
        *LEDGER.pick("month", "team", "currency"),
        Column(
            "low_cost",
            MONEY,
            "Waste on a strict reading: measured only, and idle streaks twice as long",
        ),
        Column("waste_cost", MONEY, "Waste, as in the ledger"),
        Column(
            "high_cost",
            MONEY,
            "Waste on a loose reading: also every short pause, and all of a failed attempt that "
            "gave no checkpoint time",
        ),
        Column("low_gpu_hours", "DOUBLE", "The strict reading, in GPU-hours"),
        Column("waste_gpu_hours", "DOUBLE", "Waste, in GPU-hours"),
        Column("high_gpu_hours", "DOUBLE", "The loose reading, in GPU-hours"),
    ),
)

MARTS = (WASTE_RANGE,)
