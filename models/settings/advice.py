"""What the advice assumes."""

from gpuledger.models.settings.base import Section


class Advice(Section):
    pass
