"""What the advice assumes."""

from typing import Annotated

from pydantic import Field

from gpuledger.models.settings.base import Section


class Advice(Section):
    checkpoint_minutes: Annotated[float, Field(gt=0, le=600)] = 2
    commitment_discount_pct: Annotated[float, Field(gt=0, lt=100)] | None = None
    spot_lost_work_pct: Annotated[float, Field(ge=0, lt=100)] = 10
    overhead_pct: Annotated[float, Field(ge=0, le=1000)] = 15
