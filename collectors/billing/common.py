"""What the readers of bills share."""

from gpuledger.collectors.cells import Cells
from gpuledger.collectors.conversions import to_json_object
from gpuledger.collectors.reader import Reading


def provider_name(column: str) -> str:
    """SQL for one spelling of each provider, so that its bills and catalogue entries meet."""
    return f"""case
        when regexp_matches(lower({column}), '^(aws|amazon)\\b') then 'aws'
        when regexp_matches(lower({column}), '^(microsoft|azure)\\b') then 'azure'
        when regexp_matches(lower({column}), '^(google|gcp)\\b') then 'gcp'
        else coalesce(lower({column}), 'unknown')
    end"""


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
