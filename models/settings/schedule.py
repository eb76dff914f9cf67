"""When Dagster runs."""

from gpuledger.models.settings.base import Section


class Schedule(Section):
    pass
