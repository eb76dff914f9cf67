"""Where and how a build runs."""

from gpuledger.models.settings.base import Section


class Build(Section):
    pass
