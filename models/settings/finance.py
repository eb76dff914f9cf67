"""Invoices, budgets, plans, cost centres, shared cost, the journal and exchange rates."""

from collections import Counter
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from gpuledger.models.settings.base import (
    Currency,
    Dated,
    Month,
    Name,
    OneOrMore,
    Patterns,
    Price,
    Section,
)

Code = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Policy = Literal["owner", "proportional", "central"]
Amount = Annotated[Decimal, Field(gt=-(10**15), lt=10**15)]
Tolerance = Annotated[Amount, Field(ge=0)]
RunKind = Literal["training", "interactive", "inference"]
Part = Literal["direct", "unallocated", "overhead", "non_gpu", "tax", "support"]


class Explanation(Section):
    amount: Amount
    reason: Name


class Invoice(Section):
    month: Month
    provider: Annotated[str, StringConstraints(min_length=1, to_lower=True)]
    total: Amount
    currency: Currency | None = None
    tolerance: Tolerance | None = None
    explained: tuple[Explanation, ...] = ()


class Budget(Dated):
    team: Name | None = None
    dimension: Name | None = None
    value: Name | None = None
    monthly: Price
    currency: Currency | None = None

    @model_validator(mode="after")
    def _is_for_one_thing(self) -> Self:
        if bool(self.dimension) != bool(self.value) or (self.dimension and self.team):
            raise ValueError("give either `team`, or `dimension` with `value`")
        return self


class PlannedSpend(Dated):
    name: Name
    cost: Amount
    currency: Currency | None = None
    valid_from: date
    valid_to: date


class CostCentre(Dated):
    team: Name
    code: Code
    ledger_code: Code | None = None


class SharedCost(Section):
    unallocated: Policy = "owner"
    overhead: Policy = "owner"
    tax: Policy = "owner"
    support: Policy = "owner"
    central_team: Name = "central"


class AccountRule(Dated):
    account: Code
    kind: Annotated[tuple[RunKind, ...], OneOrMore] = ()
    part: Annotated[tuple[Part, ...], OneOrMore] = ()
    team: Patterns = ()
    provider: Patterns = ()
    dimensions: dict[Name, Patterns] = Field(default_factory=dict)


class Journal(Section):
    expense: Code = "Cloud and GPU expense"
    payable: Code = "Accounts payable"
    prepaid: Code = "Prepaid commitments"
    accrued: Code = "Accrued expenses"
    recovered: Code = "Internal cost recovery"
    differences: Code = "Invoice differences"
    rules: tuple[AccountRule, ...] = ()


class ExchangeRate(Section):
    currency: Currency
    rate: Annotated[Decimal, Field(ge=Decimal("1e-12"), lt=10**7)]
    month: Month | None = None


class Finance(Section):
    reporting_currency: Currency | None = None
    ledger_code: Code | None = None
    shared_cost: SharedCost = SharedCost()
    journal: Journal = Journal()
    invoice_tolerance: Tolerance = Decimal(0)
    invoices: tuple[Invoice, ...] = ()
    budgets: tuple[Budget, ...] = ()
    planned: tuple[PlannedSpend, ...] = ()
    cost_centres: tuple[CostCentre, ...] = ()
    exchange_rates: tuple[ExchangeRate, ...] = ()

    @model_validator(mode="after")
    def _rates_have_one_meaning(self) -> Self:
        if self.exchange_rates and not self.reporting_currency:
            raise ValueError("exchange_rates needs `reporting_currency`, to say what they give")
        given = Counter((rate.currency, rate.month) for rate in self.exchange_rates)
        for (currency, month), times in given.items():
            if currency == self.reporting_currency:
                raise ValueError(f"{currency} is the reporting currency, so it takes no rate")
            if times > 1:
                raise ValueError(f"{currency} has {times} rates for {month or 'every month'}")
        return self
