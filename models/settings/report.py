"""The look of the report."""

from gpuledger.models.settings.base import Section


class Report(Section):
    pass
