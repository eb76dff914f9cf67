import csv
import io
import json
import re
import subprocess
import sys
from decimal import Decimal

import pytest

from gpuledger.models.settings import Settings, load_settings
from support.scenario import Scenario, cur_line

TEAM = "=1+1 <b>研究"


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("cli"))
    scenario.add("cur.csv", cur_line(cost="12345678.123456789012", tags={"user_team": TEAM}))
    scenario.samples(0, 60, 0, host="desk")
    scenario.write("notes.txt", "hello")
    scenario.result = scenario.cli("analyze", "exports")
    return scenario


def test_analyze_puts_results_on_stdout_and_progress_on_stderr(analysed):
    assert analysed.result.returncode == 0
    assert "GPUs cost $12,345,678, and waste is not measured yet" in analysed.result.stdout
    assert f"Report:    {analysed.home.reports / 'report.html'}" in analysed.result.stdout
    assert "Next: Tie the unmatched hosts" in analysed.result.stdout
    assert "Skipped 1 other file" in analysed.result.stderr


def test_sql_keeps_every_digit_and_text_stays_text(analysed):
    query = "select team, cost, day, host from ledger where cost_basis = 'bill'"
    rows = json.loads(analysed.cli("sql", query, "--format", "json").stdout, parse_float=Decimal)
    assert rows == [
        {"team": TEAM, "cost": Decimal("12345678.123456789012"), "day": "2026-03-02", "host": None}
    ]
    lines = list(csv.reader(analysed.command("sql", query, "--format", "csv").stdout.splitlines()))
    assert lines[1] == [f"'{TEAM}", "12345678.123456789012", "2026-03-02", ""]
    assert (
        f"{TEAM}  12345678.123456789012  2026-03-02  NULL" in analysed.command("sql", query).stdout
    )


def test_sql_can_pivot(analysed):
    result = analysed.command(
        "sql", "pivot ledger on category using sum(gpu_hours) group by month", "--format", "csv"
    )
    assert result.stdout == "month,idle,unobserved\n2026-03,1.0,8.0\n"


def test_headings_stay_text_and_no_column_is_lost(analysed):
    pivot = "pivot (select team from ledger union select chr(27)) on team using count(*)"
    as_csv = analysed.command("sql", pivot, "--format", "csv").stdout
    assert f"'{TEAM}" in next(csv.reader(as_csv.splitlines()))
    assert "\x1b" not in analysed.command("sql", pivot).stdout
    as_json = analysed.command("sql", "select 1 a, 2 a, 3 a_2, 4 a", "--format", "json").stdout
    assert json.loads(as_json) == [{"a": 1, "a_2_2": 2, "a_2": 3, "a_4": 4}]


def test_a_piped_query_must_be_utf8(analysed, monkeypatch):
    def piped(encoding):
        query = io.BytesIO("select 'é' as a".encode(encoding))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(query))
        return analysed.command("sql", "-", "--format", "csv")

    assert piped("utf-8-sig").stdout == "a\né\n"
    assert "not UTF-8" in piped("cp1252").stderr


@pytest.mark.parametrize(
    "query",
    [
        "drop view ledger",
        "copy (pivot ledger on category using sum(cost)) to 'out.csv'",
        "copy ledger to 'out.csv'",
        "select 1; copy ledger to 'out.csv'",
        "explain analyze copy ledger to 'out.csv'",
    ],
)
def test_sql_only_reads(analysed, query):
    result = analysed.command("sql", query)
    assert (result.returncode, "only reads" in result.stderr) == (1, True)
    assert not (analysed.folder.parent / "out.csv").exists()


def test_status_lists_what_is_unmatched_with_the_fix(analysed):
    text = analysed.command("status").stdout
    assert re.search(r"Unmatched host: desk\n.*hosts\s+file", text, re.DOTALL)
    assert "Unmatched resource: i-1" in text


def test_report_takes_a_month_and_a_folder(analysed):
    assert analysed.command("report", "--month", "2026-03", "--out", "march").returncode == 0
    assert "March 2026" in (analysed.folder.parent / "march" / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["analyze", "nowhere"], "nowhere does not exist"),
        (["ingest", "exports", "--timezone", "Mars/Olympus"], "Unknown time zone"),
        (["ingest", "exports", "--replace", "--add"], "not both"),
        (["report", "--month", "March"], "YYYY-MM"),
        (["report", "--month", "2020-01"], "Its months are: 2026-03"),
        (["report", "--out", "exports/notes.txt"], "notes.txt"),
        (["sql", "from ledgr"], ", monthly_by_team, "),
        (["sql", "selec 1"], "syntax error"),
        (["sql", "select '\udce9'"], "not UTF-8"),
        (["explain", "\udce9"], "not UTF-8"),
        (["advise", "--team", ""], "no such team"),
        (["demo"], "holds your own data"),
    ],
)
def test_a_mistake_gives_a_message_and_no_traceback(analysed, arguments, message):
    result = analysed.command(*arguments)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_mistake_ends_the_process_with_its_message_alone(analysed):
    result = analysed.cli("sql", "selec 1")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("arguments", [["build"], ["report"], ["sql", "select 1"]])
def test_an_empty_home_names_the_first_step(scenario, arguments):
    assert "gpuledger analyze FOLDER" in scenario.command(*arguments).stderr


def test_init_writes_valid_examples_and_never_overwrites(scenario):
    scenario.command("init")
    assert load_settings(scenario.home.settings_file) == Settings()
    uncommented = re.sub(r"(?m)^#(?=\S)", "", scenario.home.settings_file.read_text())
    scenario.settings(uncommented)
    settings = load_settings(scenario.home.settings_file)
    assert (settings.rate_card[0].per_gpu_hour, settings.thresholds) == (
        Decimal("1.80"),
        Settings().thresholds,
    )
    assert "left as it is" in scenario.command("init").stdout
    assert scenario.home.settings_file.read_text() == uncommented


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[thresholds]\nidle_minuts = 5", "Did you mean `idle_minutes`?"),
        ("[[ratecard]]", "Did you mean `rate_card`?"),
        ("[rate_card]\nper_gpu_hour = 1", "[[rate_card]], in double brackets"),
        ("[[rate_card]]\nper_gpu_hour = 0", "`rate_card[1].per_gpu_hour`"),
        ('[[catalogue.gpus]]\nname = "-"', "`catalogue.gpus[1].name`"),
        ("idle = ", "is not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(scenario, text, message):
    scenario.settings(text)
    assert message in scenario.command("status").stderr


def test_version_and_help_load_nothing_heavy():
    script = (
        "import sys; from gpuledger.pipelines.cli import app\n"
        "for flag in ('--version', '--help'): app([flag], standalone_mode=False)\n"
        "print({'duckdb', 'polars', 'dagster', 'plotly', 'pydantic'} & set(sys.modules))"
    )
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert re.fullmatch(r"gpuledger \d+\.\d+\.\d+", lines[0])
    assert lines[-1] == "set()"


def test_the_demo_shows_every_kind_of_waste_and_gives_way_to_real_data(scenario):
    result = scenario.cli("demo")
    assert "The ledger equals the bill" in result.stdout
    assert "Warning" not in result.stderr
    assert scenario.rows(
        "select count(distinct month), count(distinct category) filter (is_waste) from ledger"
    ) == [(3, 6)]
    assert "simulated data" in (scenario.home.reports / "report.html").read_text()
    scenario.machine(hours=1)
    assert scenario.analyze().totals() == {"unobserved": 60}
