"""Alerts and their delivery."""

from gpuledger.models.settings.base import Section


class Alerts(Section):
    pass
