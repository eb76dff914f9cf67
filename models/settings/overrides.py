"""Overrides and exemptions."""

from gpuledger.models.settings.base import Section


class Override(Section):
    pass
