"""The tables of the raw store in `<home>/data`. A change here is a change of storage format.

They hold what the files said, typed. What it means is worked out at build time, so that a better
rule or a longer catalogue also improves data that was loaded earlier.
"""

from gpuledger.models.discovery import declared_in
from gpuledger.models.schema import Table

FORMAT_VERSION = 2

STORED_TABLES: tuple[Table, ...] = declared_in(__name__, "TABLES")
