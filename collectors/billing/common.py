"""What the readers of bills share."""

from gpuledger.collectors.parsing.cells import Cells, RowRule
from gpuledger.collectors.parsing.conversions import is_rounded_id, to_json_object
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.models.settings.prices import PROVIDER_SPELLINGS

# A pod's or task's share of a machine, which AWS lists on top of the machine's own line.
IS_SPLIT_COST = "coalesce(operation in ('EKSPod-EC2', 'ECSTask-EC2'), false)"
CURRENCY_IS_NO_CODE = RowRule(
    "currency not similar to '[A-Za-z]{3}'", "currency", "is not a code such as USD"
)
MAX_GPUS_PER_MACHINE = 1024


def provider_name(column: str) -> str:
    """SQL that normalises a provider's name, so that its bills match its catalogue entries."""
    known = " ".join(
        f"when regexp_matches(lower({column}), '^({starts})\\b') then '{key}'"
        for key, starts in PROVIDER_SPELLINGS.items()
    )
    return f"case {known} else coalesce(lower({column}), 'unknown') end"


def aws_account(column: str) -> str:
    """SQL that restores the leading zeros that a spreadsheet dropped from an account id."""
    is_short = f"strlen({column}) between 9 and 11 and regexp_full_match({column}, '\\d+')"
    return f"if({is_short}, lpad({column}, 12, '0'), {column})"


def capacity_reservation_id(*columns: str) -> str:
    """SQL for the `cr-...` id of an AWS capacity reservation, from the first column with one."""
    text = f"concat_ws(' ', {', '.join(columns)})"
    return rf"nullif(regexp_extract({text}, '(^|[ /])(cr-[\w-]+)', 2), '')"


def azure_machine(vm_name: str) -> tuple[str, str]:
    """SQL for `resource_id` and `resource_name`. Azure bills a scale set as one resource, so each
    of its machines gets the id that Kubernetes knows it by and, in AKS, the name of its node."""
    number = rf"try_cast(regexp_extract({vm_name}, '_(\d+)$', 1) as integer)"
    is_member = (
        "regexp_matches(resource_id, '(?i)/virtualMachineScaleSets/[^/]+$') "
        f"and {number} is not null"
    )
    node = rf"regexp_replace({vm_name}, '_\d+$', '') || lower(to_base({number}, 36, 6))"
    return (
        f"if({is_member}, resource_id || '/virtualMachines/' || {number}, resource_id)",
        f"if({is_member}, if({vm_name} ilike 'aks%', {node}, {vm_name}), resource_name)",
    )


def is_rerated(cells: Cells, is_usage: str, charge: str) -> str:
    """SQL that marks negated usage and the line that bills it again, which adds no hours."""
    negated = f"coalesce({is_usage} and quantity < 0, false)"
    if not cells.count(negated):
        return "false"
    same_charge = f"partition by {is_usage}, {charge}, abs(quantity)"
    return f"""{negated} or row_number() over ({same_charge} order by {negated}, record)
        between 2 and 1 + count(*) filter ({negated}) over ({same_charge})"""


def warn_of_gaps(reading: Reading, cells: Cells) -> None:
    """Warns of lost account ids, currencies and tags. Such lines still keep their cost."""
    if cells.count(f"{is_rounded_id('account')} or {is_rounded_id('billing_account')}"):
        reading.warnings.append(
            "a spreadsheet has rounded its account ids, as in 1.23457E+11, so accounts cannot be "
            "told apart or matched by rules. Load the provider's own file with --replace."
        )
    if cells.count("currency is null"):
        reading.warnings.append(
            "it names no currency, so its amounts are kept apart from all others. Set "
            "assumed_currency in gpuledger.toml."
        )
    names = filter(cells.has, ("tags", "all_tags"))
    is_bad = " or ".join(f"{name} is not null and {to_json_object(name)} is null" for name in names)
    if is_bad and (count := cells.count(is_bad)):
        reading.warnings.append(
            f"the tags of {count:,} lines are not JSON. Their cost is kept, without the tags."
        )
