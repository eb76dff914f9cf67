"""Where the rows came from."""

from gpuledger.models.schema import TEXT, Column, Table

SOURCE_ID = Column("source_id", TEXT, "The file that the row came from")

SOURCES = Table(
    "sources",
    "One row per file that was loaded, or batch of rows that was collected",
    (
        Column("source_id", TEXT, "Digest of its first content, its subject and its options"),
        Column("path", TEXT, "Where the file was"),
        Column("sha256", TEXT, "Digest of the content, decompressed"),
        Column("format", TEXT, "The reader that recognised it"),
        Column("label", TEXT, "The format's name in messages"),
        Column("tables", "VARCHAR[]", "The stored tables that it feeds"),
        Column("subject", TEXT, "The host or run that its name or --host gave it, if any"),
        Column("options", TEXT, "The ingest options that were given, as JSON"),
        Column("ingest_number", "INTEGER", "Which ingest loaded it, counting from 1"),
        Column("rows_read", "BIGINT", "Rows that were read"),
        Column("rows_skipped", "BIGINT", "Rows that were bad and left out"),
        Column("warnings", "VARCHAR[]", "What the reader warned of"),
        Column("size_bytes", "BIGINT", "Length of the content that `sha256` is of"),
        Column("growths", "INTEGER", "How often it was found to have grown; NULL for never"),
        Column("readings_by_day", TEXT, "Its count of samples for each UTC day, as JSON"),
    ),
)

LOST_ROWS_WARNING = (
    "some of its rows were lost with a damaged stored file. Load it again, or forget it."
)

SKIPPED_FILES = Table(
    "skipped_files",
    "One row per file that an ingest found, and that gave nothing",
    (
        Column("path", TEXT, "Where the file was"),
        Column("reason", TEXT, "Why it gave nothing, and what would make it load"),
        Column("is_warning", "BOOLEAN", "It looks like money or readings, or was asked for"),
    ),
)

TABLES = (SOURCES, SKIPPED_FILES)
