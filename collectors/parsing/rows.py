"""A Parquet, JSON Lines or delimited file as SQL rows with columns `c0`, `c1` and so on."""

import csv
import uuid
from collections.abc import Iterator
from dataclasses import replace

from gpuledger.collectors.parsing.limits import MAX_LINE_BYTES
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.models.database import fetch_value, file_literal, literal, read_parquet

_LARGE_FILE_BYTES = 16 << 20
# Left alone, each thread's buffer would be 16 times the longest line.
_LINE_LIMIT = f"max_line_size = {MAX_LINE_BYTES}, buffer_size = {MAX_LINE_BYTES}"


class Rows:
    """`sql` selects the cells and `record`, which counts the well-formed rows from 1."""

    def __init__(self, reading: Reading, has_quotes: bool) -> None:
        self._reading = reading
        self._path = reading.snapshot.path
        self._container = reading.layout.container
        self._has_quotes = has_quotes
        self.types: dict[int, str] = {}
        """The columns that hold something other than text."""
        if self._container == "parquet":
            self.sql = self._parquet()
        elif self._container == "jsonl":
            self.sql = self._json_lines()
        else:
            self.sql = self._delimited()

    def keep(self, query: str) -> str:
        """Runs a query over `sql`, and returns SQL for the table that it gave."""
        connection = self._reading.connection
        connection.execute("drop table if exists reject_errors; drop table if exists reject_scans")
        if self._path.stat().st_size < _LARGE_FILE_BYTES:
            connection.execute(f"create or replace temp table kept_rows as {query}")
            return "kept_rows"
        # A table in memory repeats each row's text, and would soon spill. Parquet has dictionaries.
        path = self._path.with_name(f"{uuid.uuid4().hex}.parquet")
        connection.execute(
            f"copy ({query}) to {literal(path)} "
            "(format parquet, row_group_size 32768, write_bloom_filter false)"
        )
        return read_parquet([path])

    def place_of(self, record: int) -> str:
        if self._container == "parquet":
            return f"row {record}"
        whole_rows = (line for line, fault in self._scan() if fault is None)
        line = next((line for count, line in enumerate(whole_rows, 1) if count == record), None)
        return f"{self._reading.snapshot.line_name} {line}" if line else f"row {record}"

    def malformed(self) -> tuple[int, str]:
        """How many lines could not be split into cells, and where and why the first could not."""
        if self._container == "parquet":
            return 0, ""
        connection = self._reading.connection
        if self._container == "jsonl":
            count = fetch_value(connection, f"select count(*) from {self._lines} where is_bad")
        else:
            count = fetch_value(
                connection,
                "select count(distinct line) from reject_errors "
                r"where not regexp_full_match(csv_line, '[\s,;|]*')",
            )
        if not count:
            return 0, ""
        faults = (f"line {line}: {fault}" for line, fault in self._scan() if fault)
        return count, next(faults, "a line: it has a stray or unclosed quote")

    def _parquet(self) -> str:
        source = read_parquet([self._path])
        described = self._reading.connection.execute(f"describe from {source}").fetchall()
        cells = []
        for position, (_, sql_type, *_) in enumerate(described):
            if sql_type.startswith(("MAP", "STRUCT")) or sql_type.endswith("]"):
                cells.append(f"to_json(#{position + 1})::varchar as c{position}")
            else:
                cells.append(f"#{position + 1} as c{position}")
                if sql_type != "VARCHAR":
                    self.types[position] = sql_type
        return f"select {', '.join(cells)}, row_number() over () as record from {source}"

    def _json_lines(self) -> str:
        self._lines = f"""(
            select line, not (json_valid(line) and starts_with(ltrim(line), '{{')) as is_bad
            from read_csv({file_literal(self._path)}, columns = {{'line': 'VARCHAR'}},
                delim = '\x01', quote = '', escape = '', header = false, auto_detect = false,
                hive_partitioning = false, {_LINE_LIMIT})
            where regexp_matches(line, '\\S')
        )"""
        objects = f"(select if(is_bad, null, line) as line from {self._lines} where not is_bad)"
        # An optional key may first appear far down the file.
        keys = self._reading.connection.execute(
            f"select distinct unnest(json_keys(line)) as key from {objects} order by key"
        ).fetchall()
        columns = tuple(key for (key,) in keys)
        self._reading.layout = replace(self._reading.layout, columns=columns)
        pointers = ", ".join(
            literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in columns
        )
        cells = ", ".join(f"cells[{index + 1}] as c{index}" for index in range(len(columns)))
        return (
            f"select {cells}, row_number() over () as record "
            f"from (select json_extract_string(line, [{pointers}]) as cells from {objects})"
        )

    def _delimited(self) -> str:
        layout = self._reading.layout
        quote = literal('"' if self._has_quotes else "")
        columns = ", ".join(f"'c{index}': 'VARCHAR'" for index in range(len(layout.columns)))
        return f"""
            select *, row_number() over () as record
            from read_csv({file_literal(self._path)}, columns = {{{columns}}},
                delim = {literal(layout.separator)}, quote = {quote}, escape = {quote},
                skip = {layout.lines_before_rows}, header = false, auto_detect = false,
                new_line = '\\n', hive_partitioning = false, store_rejects = true,
                {_LINE_LIMIT})
        """

    def _scan(self) -> Iterator[tuple[int, str | None]]:
        """Each row's line number and fault. Slow, so it is used only to word a message."""
        if self._container == "jsonl":
            connection = self._reading.connection
            with self._path.open(encoding="utf-8") as text:
                numbers = [number for number, line in enumerate(text, 1) if line.strip()]
            verdicts = connection.execute(f"select is_bad from {self._lines}").fetchall()
            for number, (is_bad,) in zip(numbers, verdicts, strict=False):
                yield number, "it is not a JSON object" if is_bad else None
            return
        layout = self._reading.layout
        width = len(layout.columns)
        with self._path.open(encoding="utf-8") as text:
            for _ in range(layout.lines_before_rows):
                text.readline()
            reader = csv.reader(
                text,
                delimiter=layout.separator[0],
                quoting=csv.QUOTE_MINIMAL if self._has_quotes else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=True,
            )
            while True:
                line = layout.lines_before_rows + reader.line_num + 1
                try:
                    cells = next(reader)
                except StopIteration:
                    return
                except csv.Error:
                    yield line, "it has a stray or unclosed quote"
                    continue
                if len(cells) >= width and not any(cells[width:]):
                    yield line, None
                elif "".join(cells).strip():
                    yield line, f"it has {len(cells)} cells where there should be {width}"
