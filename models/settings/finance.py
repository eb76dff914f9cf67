"""Invoices, budgets, cost centres, shared cost and exchange rates."""

from gpuledger.models.settings.base import Section


class Finance(Section):
    pass
