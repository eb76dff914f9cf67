"""From the invoice to the export, to GPU spend, to the cent."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from gpuledger.models.database import Row
from gpuledger.reports import formats
from gpuledger.reports.document import Block, Cell, Column, Heading, Line, Section, Table, Text
from gpuledger.reports.formats import Unit, to_cents
from gpuledger.reports.pages import elements as put
from gpuledger.reports.queries.figures import Part
from gpuledger.reports.queries.finance_figures import total_of

_STATUSES = {
    "tied": "Ties",
    "differs": "Does not tie",
    "export_only": "Tied to export only",
    "no_export": "No billed cost loaded",
}
_NOT_GPUS = {
    "tax": "Less tax",
    "support": "Less support plans",
    "credits": "Add back credits that belong to no GPU machine",
    "commitment_fees": "Less commitment fees, as paid",
    "other_services": "Less other services",
}
_ESTIMATES = {
    "estimate": "Add hours not yet billed (an estimate, to accrue)",
    "rate_card": "Add the rate card and contracts (from the settings, on no invoice)",
}

WITHOUT_A_BILL = Section(
    "Reconciliation",
    "No bill was loaded, so nothing ties to one",
    [Text("This needs a bill: an AWS, Google Cloud, Azure or FOCUS export.", "callout")],
)


def section(unit: Unit, invoices: list[Row], part: Part | None) -> Section:
    """An invoice may be given in a currency that the ledger has no spend in."""
    blocks: list[Block] = [_invoices([row["original"] for row in invoices])]
    if any(row["status"] == "export_only" for row in invoices):
        blocks.append(
            Text(
                "The export is the provider's itemised bill. Tying it to the invoice needs the "
                "invoice's total, in the settings.",
                "note",
            )
        )
    if part:
        blocks += _bridge(part, invoices)
    return Section("Reconciliation", finding(unit, invoices), blocks)


def finding(unit: Unit, invoices: list[Row]) -> str:
    tied, differing, unloaded = _by_status(invoices)
    if differing:
        gap = unit.cell(
            sum((abs(row["unexplained"] or row["difference"]) for row in differing), Decimal(0))
        )
        if len(differing) == 1:
            return f"The {_name(differing[0])} invoice differs from its export by {gap}"
        return f"{len(differing):,} invoices differ from their exports, by {gap} in all"
    if unloaded:
        return f"The {_name(unloaded[0])} invoice has no billed cost to compare with"
    if not tied:
        return "The ledger ties to the export only: no invoice total was given"
    if len(tied) < len(invoices):
        return (
            f"{len(tied):,} of {len(invoices):,} bills tied to an invoice; the rest have none given"
        )
    how = "with accepted differences" if _has_differences(tied) else "to the cent"
    return f"The ledger ties to {'the invoice' if len(tied) == 1 else 'every invoice'}, {how}"


def _has_differences(invoices: list[Row]) -> bool:
    return any(row["difference"] for row in invoices)


def verdict(unit: Unit, invoices: list[Row]) -> tuple[str, str]:
    """For the summary: a word or two, and a line under them."""
    tied, differing, unloaded = _by_status(invoices)
    if not invoices:
        return "No bill", "all amounts are estimates"
    if differing:
        gap = sum((abs(row["unexplained"] or row["difference"]) for row in differing), Decimal(0))
        return f"{unit.cell(gap)} to explain", finding(unit, invoices)
    if unloaded:
        return "Does not tie", finding(unit, invoices)
    if not tied:
        return "Export only", "ties to the export; no invoice total was given"
    if len(tied) < len(invoices):
        return f"{len(tied):,} of {len(invoices):,} tied", "the rest tie to the export only"
    word = "Ties" if _has_differences(tied) else "Ties to the cent"
    return word, formats.counted(len(tied), "invoice") + " checked"


def in_a_sentence(part: Part, invoices: list[Row]) -> Iterator[Block]:
    """The bridge in a few steps, which add up as printed."""
    exported = [row for row in invoices if row["export_total"] is not None]
    if not exported:
        return
    unit, billed = part.unit, total_of(exported, "export_total")
    given = [row for row in exported if row["invoice_total"] is not None]
    invoiced = billed + total_of(given, "invoice_total") - total_of(given, "export_total")
    other = sum(total_of(exported, name) for name in _NOT_GPUS if name != "commitment_fees")
    unbilled = [row for row in invoices if row["export_total"] is None]
    steps = {
        "between invoices and itemised bills": -total_of(given, "difference"),
        "of tax, credits and services other than GPUs": -other,
        "on bills that give no amount payable": total_of(unbilled, "effective_gpu_cost"),
        "estimated for hours not yet billed": part.by_basis.get("estimate", 0),
        "at rate-card or contract prices, on no invoice": part.by_basis.get("rate_card", 0),
    }
    cents = {words: to_cents(Decimal(amount)) for words, amount in steps.items()}
    rest = to_cents(part.whole.total) - to_cents(invoiced) - sum(cents.values())
    cents["of rounding" if abs(rest) < 1 else "to count commitments as used, not as paid"] = rest
    clauses = "".join(
        f", {'plus' if amount > 0 else 'less'} {unit.cell(abs(amount))} {words}"
        for words, amount in cents.items()
        if amount
    )
    yield Text(
        f"The bills come to {unit.cell(invoiced)}. That{clauses}{',' * bool(clauses)} is the GPU "
        f"spend of {unit.cell(part.whole.total)}."
    )


def _by_status(invoices: list[Row]) -> list[list[Row]]:
    given = [row for row in invoices if row["invoice_total"] is not None]
    return [
        [row for row in given if row["status"] == status]
        for status in ("tied", "differs", "no_export")
    ]


def _name(row: Row) -> str:
    return f"{formats.month(row['month'])} {put.provider_name(row['provider'])}"


def _invoices(invoices: list[Row]) -> Table:
    lines = [
        Line(
            [
                replace(put.month(row["month"]), note=put.provider_name(row["provider"])),
                put.known_amount(unit, row["invoice_total"], "not given"),
                put.known_amount(unit, row["export_total"], "not loaded"),
                put.amount(
                    unit, row["difference"], Cell("none") if row["status"] == "tied" else put.DASH
                ),
                Cell(
                    _STATUSES.get(row["status"]) or row["status"],
                    note="" if row["is_final"] else "may not be final",
                    is_strong=row["status"] == "differs",
                ),
            ]
        )
        for row, unit in ((row, Unit(True, row["currency"])) for row in invoices)
    ]
    columns = [
        put.words("Month and provider"),
        *map(Column, ("Invoice", "Export", "Difference")),
        put.words("Result", 1.3, is_minor=True),
    ]
    return Table(columns, lines)


class _Bridge:
    """Lines that add up by hand: a rounding difference gets a line of its own."""

    def __init__(self, unit: Unit) -> None:
        self.lines: list[Line] = []
        self._unit, self._shown = unit, Decimal(0)

    def step(self, label: str, amount: Decimal) -> None:
        if cents := to_cents(amount):
            self.lines.append(Line([Cell(label), put.amount(self._unit, cents)]))
            self._shown += cents

    def total(self, label: str, amount: Decimal) -> None:
        if self.lines:
            gap = to_cents(amount) - self._shown
            self.step("Rounding" if abs(gap) < 1 else "Not explained", gap)
        self._shown = to_cents(amount)
        self.lines.append(Line([Cell(label), put.amount(self._unit, self._shown)], "sum"))

    def table(self, title: str) -> Table:
        return Table([put.words(title), Column("Amount")], self.lines, is_sortable=False)


def _bridge(part: Part, invoices: list[Row]) -> Iterator[Block]:
    bridge = _Bridge(part.unit)
    exported = [row for row in invoices if row["export_total"] is not None]
    amortised_only = [row for row in invoices if row["export_total"] is None]
    if given := [row for row in invoices if row["invoice_total"] is not None]:
        bridge.total("Invoiced", total_of(given, "invoice_total"))
        explained = total_of([row for row in given if row["difference"] is not None], "explained")
        reasons = "; ".join(row["explanation"] for row in given if row["explanation"])
        bridge.step(f"Difference explained: {reasons}", -explained)
        bridge.step("Difference not explained", explained - total_of(given, "difference"))
        bridge.step("Less invoices with no export", -total_of(amortised_only, "invoice_total"))
        unchecked = [row for row in exported if row["invoice_total"] is None]
        bridge.step("Add exports with no invoice total", total_of(unchecked, "export_total"))
    if exported:
        bridge.total("Billed, as in the export", total_of(exported, "export_total"))
        for column, label in _NOT_GPUS.items():
            bridge.step(label, -total_of(exported, column))
        bridge.total("Billed for GPUs", total_of(exported, "billed_gpu_cost"))
        bridge.step("Add commitments, as used by GPUs", total_of(exported, "amortisation"))
        bridge.step(
            "Add commitments for GPUs that went unused", total_of(exported, "unused_commitment")
        )
    bridge.step(
        "GPU cost in exports that give no billed cost",
        total_of(amortised_only, "effective_gpu_cost"),
    )
    on_bills = total_of(invoices, "effective_gpu_cost")
    if part.by_basis.keys() & _ESTIMATES:
        bridge.total("Effective cost of GPUs on the bill", on_bills)
        for basis, label in _ESTIMATES.items():
            bridge.step(label, part.by_basis.get(basis, Decimal(0)))
    bridge.total("GPU spend", part.whole.total)
    effective = total_of(invoices, "effective_total")
    yield Heading(
        f"GPUs are {formats.percent(on_bills, effective)} of the bill's effective cost"
        if 0 < on_bills <= effective
        else "From the bill to GPU spend"
    )
    yield bridge.table("From the bill to GPU spend")
    yield Text(
        "Effective cost moves each prepayment to the hours that used it, so in any one month it "
        "may differ from what was billed.",
        "note",
    )
