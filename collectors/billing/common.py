"""What the readers of bills share."""

from gpuledger.collectors.cells import Cells
from gpuledger.collectors.conversions import to_json_object
from gpuledger.collectors.reader import Reading

# A pod's or task's share of a machine, which AWS lists on top of the machine's own line.
IS_SPLIT_COST = "coalesce(operation in ('EKSPod-EC2', 'ECSTask-EC2'), false)"


def provider_name(column: str) -> str:
    """SQL for one spelling of each provider, so that its bills and catalogue entries meet."""
    return f"""case
        when regexp_matches(lower({column}), '^(aws|amazon)\\b') then 'aws'
        when regexp_matches(lower({column}), '^(microsoft|azure)\\b') then 'azure'
        when regexp_matches(lower({column}), '^(google|gcp)\\b') then 'gcp'
        else coalesce(lower({column}), 'unknown')
    end"""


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


def warn_of_gaps(reading: Reading, cells: Cells) -> None:
    """Warn of missing currencies and unreadable tags. Neither costs the line its money."""
    if cells.count("currency is null"):
        reading.warnings.append(
            "it names no currency, so its amounts are kept apart from all others. Set "
            "assumed_currency in gpuledger.toml."
        )
    if cells.has("tags") and (
        count := cells.count(f"tags is not null and {to_json_object('tags')} is null")
    ):
        reading.warnings.append(
            f"the tags of {count:,} lines are not JSON. Their cost is kept, without the tags."
        )
