import csv
import json
from decimal import Decimal

import duckdb
import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.sources import AwsAccess
from gpuledger.pipelines.export.places import place_at
from gpuledger.pipelines.export.write import export
from support.scenario import DAY, Scenario, focus_line

APRIL = 31 * DAY


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet = Scenario(tmp_path_factory.mktemp("export"))
    fleet.settings(
        "[dimensions.project]\n[[rate_card]]\nhosts = 'own'\nper_gpu_hour = 2\ncurrency = 'USD'"
    )
    fleet.machine(1, gpus=2)
    fleet.machine(1, start=APRIL)
    fleet.run("=1+1", 0, 20, team="nlp", project="atlas", outcome="gpu_oom")
    fleet.run("later", APRIL, APRIL + 60, team="nlp")
    fleet.run("owned", 0, 60, host="own")
    fleet.run("unpriced", 0, 60, host="free")
    storage = {"ChargeDescription": "Storage", "ResourceId": "bucket", "ConsumedUnit": "GB"}
    fleet.add("bill.csv", focus_line(BilledCost="0", EffectiveCost="1.25"))
    fleet.add("bill.csv", focus_line(**storage, BilledCost="3.10", EffectiveCost="3.10"))
    return fleet.analyze()


def run(fleet, to, file_format="parquet", month=None):
    place = place_at(str(to), AwsAccess(), fleet.folder)
    return export(fleet.home, place, file_format, month, fleet.messages)


def test_parquet_holds_the_views_by_month(fleet, tmp_path):
    assert fleet.command("export", "--to", tmp_path, "--format", "parquet").returncode == 0
    query = "select month, dimensions['project'], sum(cost) from {} group by all order by all"
    assert duckdb.sql(query.format(f"'{tmp_path}/ledger/*/*.parquet'")).fetchall() == fleet.rows(
        query.format("ledger")
    )
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == [
        "month=2026-03",
        "month=2026-04",
    ]


def test_only_what_changed_is_written_and_what_is_gone_is_removed(fleet, tmp_path):
    first = run(fleet, tmp_path)
    manifest = tmp_path / ".gpuledger-parquet.json"
    gone, own = tmp_path / "ledger/month=2020-01/data.parquet", tmp_path / "notes.txt"
    gone.parent.mkdir()
    gone.touch()
    own.touch()
    older = {"ledger/month=2026-04/data.parquet": "older", "ledger/month=2020-01/data.parquet": "x"}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | older | {"notes.txt": "x"}))
    (tmp_path / "runs/month=2026-04/data.parquet").unlink()
    assert run(fleet, tmp_path, month="2026-03").written == 0
    second = run(fleet, tmp_path)
    assert (second.written, second.unchanged, second.removed) == (2, first.written - 2, 1)
    assert (gone.parent.exists(), own.exists()) == (False, True)


def test_a_full_disk_leaves_whole_files_and_the_next_export_mends_it(fleet, tmp_path, monkeypatch):
    def copy_half(source, destination):
        content = source.read_bytes()
        destination.write_bytes(content if content.startswith(b"{") else content[:10])
        if not content.startswith(b"{"):
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("shutil.copyfile", copy_half)
        with pytest.raises(GpuledgerError, match="No space left"):
            run(fleet, tmp_path, "focus")
    assert [path.name for path in tmp_path.rglob("*")] == [".gpuledger-focus.json"]
    assert run(fleet, tmp_path, "focus").written == 2


def test_focus_has_the_verdicts_ties_to_the_bill_and_loads_back(fleet, scenario):
    run(fleet, scenario.folder, "focus")
    assert fleet.messages.has("1.0 GPU-hours have no price")
    rows = [
        row
        for path in scenario.folder.rglob("*.csv")
        for row in csv.DictReader(path.read_text().splitlines())
    ]
    (lost,) = (row for row in rows if row["x_Category"] == "oom_retry")
    assert (lost["x_RunId"], lost["x_Team"], lost["x_Dimension_project"]) == (
        "'=1+1",
        "nlp",
        "atlas",
    )
    billed = fleet.value("select sum(billed_cost) from billing_lines")
    assert sum(Decimal(row["BilledCost"]) for row in rows) == billed
    scenario.analyze()
    by = "month, category = 'non_gpu'"
    assert scenario.totals(by) == fleet.totals(by, "cost is not null")
    hours = "select round(sum(gpu_hours), 6) from ledger where cost is not null"
    assert scenario.value(hours) == fleet.value(hours)


def test_s3(fleet, aws):
    aws.client("s3").create_bucket(Bucket="lake")
    assert run(fleet, "s3://lake/gpu/", "focus").written == 2
    assert run(fleet, "s3://lake/gpu", "focus").written == 0
    body = aws.client("s3").get_object(Bucket="lake", Key="gpu/focus/month=2026-04/focus.csv")
    assert b",later," in body["Body"].read()
    with pytest.raises(GpuledgerError, match="missing"):
        run(fleet, "s3://missing")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "Say where"),
        (("--to", "gs://lake"), "a folder or s3://"),
        (("--to", "out", "--month", "2020-01"), "nothing for 2020-01"),
    ],
)
def test_bad_arguments_are_named(fleet, arguments, complaint):
    result = fleet.command("export", *arguments)
    assert result.returncode
    assert complaint in result.stderr


def test_dagster_exports_only_where_the_settings_name_a_place(fleet):
    import dagster

    from gpuledger.pipelines.orchestration import output_assets

    def materialised():
        result = dagster.materialize(
            [output_assets.export], resources={"gpuledger_home": fleet.home}
        )
        return len(result.get_asset_materialization_events())

    assert materialised() == 0
    settings = fleet.home.settings_file.read_text()
    fleet.settings(f"{settings}\n[export]\nto = 'lake'\nformats = 'focus'")
    try:
        assert materialised() == 1
    finally:
        fleet.settings(settings)
    assert (fleet.home.folder / "lake/focus/month=2026-04/focus.csv").exists()
