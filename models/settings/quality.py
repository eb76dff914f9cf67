"""The limits of the data-quality checks."""

from gpuledger.models.settings.base import Section


class Quality(Section):
    pass
