"""Runs a real SQL model on given rows, with no build. This is the `run_model` fixture."""

import tomllib
from decimal import Decimal
from functools import cache

from gpuledger.models.algorithms.slicing import SLICE_SCHEMA
from gpuledger.models.database import connect, fetch_rows, identifier, run_fixed
from gpuledger.models.engine import runner
from gpuledger.models.engine.graph import all_models, needed_for
from gpuledger.models.engine.parameters import load_parameters
from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.stored import STORED_TABLES
from gpuledger.pipelines.storage.store import Store

_STORED = {table.name: table for table in STORED_TABLES}


@cache
def model_runner():
    return ModelRunner()


class ModelRunner:
    """Holds an empty table for each model. A run fills some of them, and is then rolled back."""

    def __init__(self):
        self._connection = connection = connect()
        # Optimising takes longer than running does, on a few rows.
        connection.execute("set threads = 1; pragma disable_optimizer")
        runner.define_macros(connection)
        load_parameters(connection, Settings())
        for name, table in _STORED.items():
            connection.execute(f"create table {name} as {table.select_no_rows()}")
        connection.from_arrow(SLICE_SCHEMA.to_frame().to_arrow()).create("slices")
        connection.execute("create table pruning_warnings (kind varchar, day date)")
        self._created = set()

    def __call__(
        self,
        name,
        columns=None,
        rest="order by all",
        *,
        chain=False,
        settings="",
        home=None,
        **given,
    ):
        """The model's rows, sorted: dicts, or the tuples of `select {columns} from {name} {rest}`.

        Each other keyword is a table and its rows. Tables that are not given are empty, and columns
        that a row leaves out are NULL. `settings` is TOML. With `chain`, the models between the
        given tables and this one run too. `home` starts a chain from its settings and stored rows.
        """
        upstream = needed_for([name])
        self._create_empty(upstream)
        rules = Settings.model_validate(tomllib.loads(settings, parse_float=Decimal))
        stored = {}
        if home:
            rules = rules if settings else load_settings(home.settings_file)
            store, read = Store(home), {table for model in upstream for table in model.reads}
            stored = {t: store.select(_STORED[t]) for t in read & _STORED.keys() - given.keys()}
        models = _between({*given, *stored}, name) if chain or home else [all_models()[name]]
        if unread := given.keys() - {table for model in models for table in model.reads}:
            raise LookupError(f"{name} does not read {', '.join(sorted(unread))}")

        connection, has_own_rules = self._connection, rules != Settings()
        connection.begin()
        try:
            if has_own_rules:
                load_parameters(connection, rules)
            for table, query in stored.items():
                connection.execute(f"insert into {table} by name {query}")
            for table, rows in given.items():
                self._insert(table, rows)
            for model in models:
                connection.execute(f"drop table {model.name}")
                _create_table(connection, model)
            if columns is None:
                return fetch_rows(connection, f"from {name} {rest}")
            return connection.execute(f"select {columns} from {name} {rest}").fetchall()
        finally:
            connection.rollback()
            if has_own_rules:
                load_parameters(connection, Settings())  # a rollback leaves variables as they are

    def _create_empty(self, models):
        """Each model gives its own column types. Those made from the catalogue keep their rows."""
        for model in models:
            if model.name not in self._created:
                _create_table(self._connection, model)
                self._created.add(model.name)

    def _insert(self, table, rows):
        self._connection.execute(f"delete from {table}")
        if columns := list(dict.fromkeys(column for row in rows for column in row)):
            marks = f"({', '.join('?' * len(columns))})"
            self._connection.execute(
                f"insert into {table} ({', '.join(map(identifier, columns))}) "
                f"values {', '.join([marks] * len(rows))}",
                [row.get(column) for row in rows for column in columns],
            )


def _create_table(connection, model):
    """Even where a build makes a view, so that a test can give its rows."""
    if model.sql:
        run_fixed(connection, f"create table {model.name} as {model.sql}")
    else:
        runner.create(connection, model)


def _between(given, name):
    """The models on a path from a given table to `name`, and those that read only parameters."""
    models = all_models()
    wanted, changed, constant, between = {name}, set(given), set(), []
    upstream = needed_for([name])
    for model in reversed(upstream):
        if model.name in wanted and model.name not in given:
            wanted |= model.reads
    for model in upstream:
        if not model.reads & (models.keys() - constant | _STORED.keys() | {"slices"}):
            constant.add(model.name)
        is_due = model.reads & changed or model.name in {name, *constant}
        if is_due and model.name in wanted and model.name not in given:
            between.append(model)
            if model.name not in constant:
                changed.add(model.name)
    return between


def spoil(monkeypatch, name, query):
    """Makes builds run `query` in place of a model. `{}` in it stands for the model's own SQL."""
    model = all_models()[name]
    monkeypatch.setitem(vars(model), "sql", query.format(f"(\n{model.sql}\n)"))
