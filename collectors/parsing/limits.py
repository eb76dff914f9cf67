"""What a file may hold. Each limit is far above real use, and docs/sources.md lists them."""

from datetime import datetime

FIRST_TIME = datetime(1990, 1, 1)
LAST_TIME = datetime(2200, 1, 1)
MAX_LINE_BYTES = 8 << 20
MAX_GPUS_PER_RECORD = 100_000
MAX_NODES = 100_000
MAX_SPAN_YEARS = 10

MAX_UNPACKED_BYTES = 200 << 30
MAX_PACKING_RATIO = 500
"""Logs and bills shrink 10 to 100 times. The most that gzip can do is about 1,000."""
ANY_RATIO_UP_TO_BYTES = 64 << 20
MAX_DOCUMENT_BYTES = 1 << 30
"""For JSON, YAML and the other formats that are read into memory whole."""
MAX_WORKBOOK_BYTES = 100 << 20
MAX_WORKBOOK_CELLS = 5_000_000
