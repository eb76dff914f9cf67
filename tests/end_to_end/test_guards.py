"""What users' files, queries and servers cannot make gpuledger do."""

import io
import json
from contextlib import chdir, suppress

import pyarrow.parquet
import pytest
from pypdf import PdfReader

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.pipelines.cli.query import run_query
from support import cluster, valid_inputs
from support.loopback import Loopback, Reply
from support.manual import kubeconfig, run_gpuledger
from support.scenario import Scenario, as_csv, cur_line, iso

SECRET = "hunter2"
MONTH = "bucket/export/20260301-20260401"


@pytest.mark.parametrize(
    "key",
    [
        "../../../outside/bill-1.csv",
        "..\\..\\..\\outside\\bill-1.csv",
        "{exports}/outside/bill-1.csv",
    ],
)
def test_a_manifests_key_cannot_leave_its_folder(scenario, key):
    scenario.write("outside/bill-1.csv", [cur_line()])
    keys = [key.format(exports=scenario.folder)]
    scenario.write(f"{MONTH}/bill-Manifest.json", json.dumps({"reportKeys": keys}))
    scenario.settings('[sources.bill]\ntype = "aws_bills"\npath = "../exports/bucket/export"')
    with pytest.raises(GpuledgerError, match="which is missing"):
        scenario.collect("bill")
    with pytest.raises(GpuledgerError, match="only 0 are present"):
        scenario.ingest(scenario.folder / "bucket")
    assert list(scenario.folder.parent.rglob("*.csv")) == [scenario.folder / "outside/bill-1.csv"]
    assert not scenario.home.index_file.exists()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("guards"))
    scenario.machine(hours=1)
    scenario.samples(0, 60, 0)
    return scenario.analyze()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


COPY = "copy (select 1) to 'data/index.json'"


@pytest.mark.parametrize(
    "query",
    [
        "delete from internal.ledger_rows",
        "with gone as (delete from internal.ledger_rows returning *) from gone",
        "create table mine as select 1",
        "attach 'data/other.duckdb'",
        "export database 'data'",
        "from force_checkpoint()",
        COPY,
        f"select 1; {COPY}",
        f"explain (analyze) {COPY}",
        f"with written as ({COPY}) from written",
        f"with ééééé as materialized (/* 😀 */ {COPY.upper()}) from ééééé",
        f"pivot (with written as ({COPY}) from written) on count",
        f"from query($$with written as ({COPY}) from written$$)",
        f"from json_execute_serialized_sql(json_serialize_sql($$with w as ({COPY}) from w$$))",
        "from enable_profiling(format := 'json', save_location := 'data/index.json')",
        "from \"Enable_Logging\" (storage := 'file', storage_path := 'data')",
    ],
)
def test_sql_changes_no_file(built, query):
    before = contents(built.home.folder)
    with chdir(built.home.folder), suppress(GpuledgerError):
        run_query(built.home, query, "csv", io.StringIO())
    after = contents(built.home.folder)
    built.home.index_file.write_bytes(before[built.home.index_file])
    assert after == before


def test_sql_may_use_those_words_as_names_and_text(built):
    out = io.StringIO()
    run_query(built.home, "select '(copy' as query, count(*) as copy from ledger", "csv", out)
    assert out.getvalue().split() == ["query,copy", "(copy,1"]


def write_files_with_secrets(scenario):
    failure = cluster.terminated(0, 30, 1, message=f"CUDA out of memory {SECRET}")
    applied = {"kubectl.kubernetes.io/last-applied-configuration": SECRET}
    pod = cluster.pod("pod", state=failure, annotations=applied, status={"message": SECRET})
    pod["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": SECRET}], "args": [SECRET]}
    cluster.save_listing(scenario, 60, pod, cluster.node())
    cluster.save_answer(scenario, "dcgm.json", cluster.series("DEV_GPU_UTIL", 0, token=SECRET))
    metadata = {"startedAt": iso(0), "gpu_count": 1, "program": f"/{SECRET}/train.py"}
    metadata |= {"args": [SECRET], "git": {"remote": f"https://ana:{SECRET}@git.example.com"}}
    for name, text in {
        "wandb-metadata.json": json.dumps({**metadata, "slurm": {"jwt": SECRET}}),
        "wandb-summary.json": json.dumps({"key": SECRET, "_wandb": {"runtime": 600}}),
        "config.yaml": f"key: {SECRET}",
        "output.log": f"{SECRET}\nRuntimeError: CUDA out of memory {SECRET}",
    }.items():
        scenario.write(f"wandb/run-20260302_000000-abc/files/{name}", text)
    # A comment is kept as labels, so it is left out only where it looks like a secret.
    comment = f"project=atlas token={SECRET}"
    scenario.job(7, 30, 60, "FAILED", SubmitLine=f"sbatch a.sh {SECRET}", Comment=comment)
    scenario.write("slurm-7.out", f"RuntimeError: CUDA out of memory {SECRET}\n")
    (jobs,) = valid_inputs.sacct_json(8).values()
    jobs.tree["jobs"][0] |= {"submit_line": SECRET, "script": SECRET, "comment": {"job": comment}}
    scenario.write("jobs.json", jobs.as_bytes())
    scenario.write("keys.csv", as_csv([{"Access key ID": "AKIA", "Secret access key": SECRET}]))
    scenario.machine(hours=1)
    scenario.write_rows()


def name_sources_with_secrets(scenario, url, monkeypatch):
    with_password = url.replace("//", f"//ana:{SECRET}@")
    for name in ("TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    scenario.settings(f"""
        [sources]
        metrics = {{ type = "prometheus", url = "{url}", token_env = "TOKEN" }}
        pods = {{ type = "kubernetes", kubeconfig = "../kubeconfig" }}
        wandb = {{ type = "wandb", entity = "lab", url = "{url}" }}
        mlflow = {{ type = "mlflow", tracking_uri = "{with_password}" }}
        bill = {{ type = "aws_bills", path = "s3://bills/cur", endpoint_url = "{url}" }}
        slurm = {{ type = "slurm", command = ["env", "SLURM_JWT={SECRET}", "false"] }}

        [[alerts.routes]]
        url = "{url.replace("http", "json")}/{SECRET}?rto=5"
    """)
    (scenario.folder.parent / "kubeconfig").write_text(kubeconfig(with_password, SECRET))


def text_in(path, scenario):
    """Parquet, DuckDB and PDF are compressed, so their bytes could hide a word."""
    if path.suffix == ".parquet":
        return str(pyarrow.parquet.read_table(path).to_pydict())
    if path.suffix == ".pdf":
        return "".join(page.extract_text() for page in PdfReader(path).pages)
    if path == scenario.home.warehouse:
        tables = scenario.rows("select schema_name, table_name from duckdb_tables()")
        return str([scenario.rows(f"from {schema}.{table}") for schema, table in tables])
    return path.read_text(errors="replace")


def test_no_secret_is_shown_or_kept(scenario, aws, monkeypatch, capfd, caplog):
    write_files_with_secrets(scenario)
    monkeypatch.setenv("GPULEDGER_HOME", str(scenario.home.folder))
    with Loopback() as server:
        # Some proxies quote the request that they refuse.
        server.route("*", lambda got: Reply({"message": f"{got.path} {got.headers}"}, 403))
        name_sources_with_secrets(scenario, server.url, monkeypatch)
        lines = [f"analyze {scenario.folder}", "collect", "alerts", "status", "explain 7"]
        errors = [error for line in lines if (error := run_gpuledger(*line.split()))]
    assert len(errors) == 2
    assert errors[0].count("source `") == 6
    assert sum(SECRET in f"{got.path} {got.headers}" for got in server.requests) >= 4
    assert scenario.value("select count(*) from runs where outcome = 'gpu_oom'") == 3

    shown = [*errors, *capfd.readouterr(), caplog.text]
    assert [line for text in shown for line in text.splitlines() if SECRET in line] == []
    files = set(filter(lambda path: path.is_file(), scenario.home.folder.rglob("*")))
    holding = [path for path in files if SECRET in text_in(path, scenario)]
    assert holding == [scenario.home.settings_file]
    assert {".parquet", ".duckdb", ".pdf", ".html"} <= {path.suffix for path in files}


@pytest.mark.parametrize(
    "line",
    [
        f'url = "https://ana:{SECRET}@metrics.example.com"',
        f'url = "https://metrics.example.com"\ntoken = "{SECRET}"',
        f'url = "https://metrics.example.com"\ntoken_env = "glsa-{SECRET}"',
        f"url = {SECRET}",
    ],
)
def test_a_secret_that_was_put_in_the_settings_is_refused_and_not_quoted(scenario, line):
    scenario.settings(f'[sources.metrics]\ntype = "prometheus"\n{line}')
    with pytest.raises(GpuledgerError) as raised:
        load_settings(scenario.home.settings_file)
    assert SECRET not in str(raised.value)
