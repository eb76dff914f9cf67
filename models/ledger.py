"""Runs the SQL models in order: those that plan the slicing, then those that use its slices."""

from importlib.resources import files

from gpuledger.models.database import Connection, fetch_rows
from gpuledger.models.errors import CheckFailedError
from gpuledger.models.gpu_inference import infer_gpus
from gpuledger.models.parameters import load_parameters
from gpuledger.models.settings import Settings
from gpuledger.models.views import MARTS

_PLANNING = (
    "staging/stg_gpu_names",
    "staging/stg_tag_sets",
    "staging/stg_bill_meters",
    "staging/stg_bill_lines",
    "staging/stg_host_records",
    "staging/stg_host_names",
    "staging/stg_sample_series",
    "staging/stg_attempt_hosts",
    "staging/stg_attempts",
    "core/core_nested_runs",
    "core/core_attempts",
    "core/core_lost_work",
    "core/core_billed_periods",
    "core/core_period_hosts",
    "core/core_unmatched_spans",
    "core/core_hosts",
    "core/core_host_rates",
    "core/core_owned_hosts",
    "core/core_attempt_hosts",
    "core/core_run_edges",
    "core/core_sampled_gpus",
)
_CLAIMING = (
    "core/core_slices",
    "core/core_sampled_spans",
    "core/core_claims",
    "core/core_gpu_fits",
)
_JUDGING_AND_PRICING = (
    "core/core_holds",
    "core/core_host_spans",
    "core/core_pieces",
    "core/core_held_pieces",
    "core/core_held_verdicts",
    "core/core_gpu_usage",
    "core/core_period_usage",
    "core/core_adjustments",
    "core/core_period_charges",
    "core/core_billed_usage",
    "core/core_other_money",
    "core/core_unbilled_usage",
    "core/core_ledger",
)


def define_macros(connection: Connection) -> None:
    connection.execute(_sql("macros"))


def plan(connection: Connection, settings: Settings) -> None:
    """Needs the stored tables but `samples`. Gives `core_run_edges` and `core_sampled_gpus`."""
    define_macros(connection)
    load_parameters(connection, settings)
    _run(connection, *_PLANNING)


def complete(connection: Connection) -> None:
    """Needs `slices`. Gives the marts."""
    _run(connection, *_CLAIMING)
    infer_gpus(connection)
    _run(connection, *_JUDGING_AND_PRICING, *(f"marts/{mart.name}" for mart in MARTS))


def check(connection: Connection) -> None:
    """A check is a query for the rows that break its promise, which its first line states."""
    for file in sorted((files("gpuledger.models") / "checks").iterdir(), key=str):
        query = file.read_text(encoding="utf-8")
        if rows := fetch_rows(connection, f"from ({query}) limit 3"):
            promise = query.splitlines()[0].removeprefix("-- ")
            evidence = "\n".join(
                "  " + ", ".join(f"{name} {value}" for name, value in row.items()) for row in rows
            )
            raise CheckFailedError(
                f"The build failed the check {file.name.removesuffix('.sql')}. {promise}\n"
                f"{evidence}\nThe warehouse was left as it was. This is a fault in gpuledger, not "
                "in your files. Please report it."
            )


def _run(connection: Connection, *models: str) -> None:
    for model in models:
        connection.execute(f"create table {model.partition('/')[2]} as {_sql(model)}")


def _sql(name: str) -> str:
    return (files("gpuledger.models") / f"{name}.sql").read_text(encoding="utf-8")
