"""Writes the facts in `models/categories.py` as SQL macros."""

from collections.abc import Iterable

from gpuledger.models.categories import CATEGORIES, REASONS
from gpuledger.models.database import literal


def category_macros() -> str:
    categories, reasons = CATEGORIES.values(), REASONS.values()
    waste = _listed(each.name for each in categories if each.is_waste)
    overridable = _listed(each.name for each in categories if each.may_be_overridden)
    estimated = _listed(each.name for each in reasons if each.is_estimated)
    category_by_reason = " ".join(
        f"when {literal(each.name)} then {literal(each.category)}"
        for each in reasons
        if each.category
    )
    advice_by_reason = " ".join(
        f"when category = {literal(each.category)} and reason = {literal(each.name)} "
        f"then {literal(each.advice_kind)}"
        for each in reasons
        if each.advice_kind
    )
    advice_by_category = " ".join(
        f"when category = {literal(each.name)} then {literal(each.advice_kind)}"
        for each in categories
        if each.advice_kind
    )
    return f"""
        create macro is_waste(category) as category in ({waste});
        create macro may_be_overridden(category) as category in ({overridable});
        create macro is_estimated_reason(reason) as reason in ({estimated});
        create macro category_of(reason) as case reason {category_by_reason} end;
        create macro advice_kind(category, reason) as
            case {advice_by_reason} {advice_by_category} end;
    """


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(literal, names))
