from datetime import datetime

import pytest

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.stored.clusters import ACCOUNT_RECORDS, NODE_STATES, SCHEDULER_TOTALS
from gpuledger.models.stored.hosts import HOST_RECORDS
from gpuledger.models.stored.runs import ATTEMPT_RECORDS
from support.stored_rows import stored

START, END = "2026-03-02T00:00:00", "2026-03-02T03:00:00"
TRES = "cpu=8,gres/gpu=2,mem=64G"


def aligned(widths, *rows):
    """As Slurm prints a table: cells padded to bytes, and cut with a plus sign."""

    def line(cells):
        fitted = (
            cell.rjust(width) if len(cell) <= width else cell[: width - 1] + b"+"
            for cell, width in zip(map(str.encode, cells), widths.values(), strict=True)
        )
        return b" ".join(fitted).decode() + " \n"

    return "".join(map(line, [widths, ["-" * width for width in widths.values()], *rows]))


def sacct(**changed_widths):
    widths = {"JobID": 12, "JobName": 10, "Account": 10, "State": 10, "Start": 19, "End": 19}
    return aligned(
        {**widths, "AllocTRES": 30, "NodeList": 15, **changed_widths},
        ("11", "größe ß", "vision", "CANCELLED by 1001", START, END, TRES, "gpu[01-02]"),
        ("12", "a long job name", "speech", "OUT_OF_MEMORY", START, END, TRES, "gpu03"),
        ("12.interactive", "step", "speech", "COMPLETED", START, END, TRES * 2, "gpu03"),
        ("13_[1-999999]", "queued", "speech", "PENDING", "Unknown", "Unknown", "", "None assigned"),
    )


def test_aligned_sacct_output_is_read_where_nothing_needed_was_cut(scenario):
    scenario.write("jobs.txt", f"$ sacct -a\n{sacct()}$\n")
    scenario.ingest()
    assert stored(scenario, ATTEMPT_RECORDS, "run_id, name, team, outcome, host, gpu_count") == [
        ("11", "größe ß", "vision", "cancelled", "gpu01", 1),
        ("11", "größe ß", "vision", "cancelled", "gpu02", 1),
        ("12", "a long jo+", "speech", "host_oom", "gpu03", 2),
    ]
    assert scenario.messages.warnings == []


@pytest.mark.parametrize(("column", "width"), [("AllocTRES", 20), ("NodeList", 8), ("End", 10)])
def test_a_needed_cell_that_was_cut_is_refused(scenario, column, width):
    scenario.write("jobs.txt", sacct(**{column: width}))
    with pytest.raises(GpuledgerError, match=f"line 3: sacct cut {column} short"):
        scenario.ingest()


def test_a_name_may_go_on_in_a_line_that_starts_with_a_digit(scenario):
    rows = (f"{n}|{START}|{END}|{TRES}|{name}\n" for n, name in enumerate(["a\n3 seeds", "b"]))
    scenario.write("sacct.txt", "JobID|Start|End|AllocTRES|JobName\n" + "".join(rows))
    scenario.ingest()
    assert stored(scenario, ATTEMPT_RECORDS, "run_id") == [("0",), ("1",)]


def test_what_a_real_slurm_printed(scenario, samples):
    folder = samples / "telemetry" / "slurm-live"
    scenario.ingest(*folder.glob("sacctmgr-*"), *folder.glob("sreport-*"))
    seconds = "epoch(ended_at - started_at)"
    assert stored(scenario, NODE_STATES, f"host, state, note, {seconds}") == [
        ("gpu02", "drained", "ECC errors", 136),
        ("gpu02", "node_down", "Xid 79 GPU fell off the bus", 0),
    ]
    assert stored(scenario, SCHEDULER_TOTALS, f"cluster, round(gpu_hours * 3600), {seconds}") == [
        ("uni", 3533, 3600),
        ("uni", 3543, 3600),
    ]
    assert stored(scenario, ACCOUNT_RECORDS, "lineage", "where account = 'nlp'") == [
        (["eng", "nlp"],)
    ]
    assert scenario.messages.has("its reservations name no nodes")


def test_aligned_events_in_local_time(scenario):
    widths = {"Cluster": 10, "NodeName": 15, "TimeStart": 19, "TimeEnd": 19, "State": 6}
    events = [("a", END, "DOWN*"), ("b", "Unknown", "DRAIN$"), ("c", END, "IDLE~"), ("", END, "")]
    rows = (("uni", host, START, end, state, "a reason that is cut") for host, end, state in events)
    scenario.write("events", aligned({**widths, "Reason": 12}, *rows))
    scenario.ingest(timezone="Europe/Oslo")
    assert stored(scenario, NODE_STATES, "host, state, ended_at") == [
        ("a", "node_down", datetime(2026, 3, 2, 2)),
        ("b", "drained", None),
    ]


@pytest.mark.parametrize("state", ["DRAIN", "IDLE+DRAIN"])
def test_events_with_every_cell_in_quotes(scenario, state):
    rows = [("NodeName", "TimeStart", "TimeEnd", "State"), ("a", START, END, state)]
    scenario.write("events.csv", "".join('"' + '"|"'.join(row) + '"\n' for row in rows))
    scenario.ingest()
    assert stored(scenario, NODE_STATES, "host, state") == [("a", "drained")]


def test_a_reservation_is_for_the_account_that_its_associations_share(scenario):
    scenario.write(
        "tree.txt",
        "ID|Account|ParentName|User\n2|eng|root|\n3|nlp|eng|\n4|nlp||bo\n5|vision|eng|\n6|art|root|\n",
    )
    rows = [("a", "4", ""), ("b", "3,5", ""), ("c", "3,6", ""), ("d", "4", "MAINT,SPEC_NODES")]
    scenario.write(
        "reservations.txt",
        "NodeName|Assocs|Flags|TimeStart|TimeEnd|Name\n"
        + "".join("|".join([*row, START, END, "paper\n"]) for row in rows),
    )
    scenario.ingest()
    assert stored(scenario, NODE_STATES, "host, state, team") == [
        ("a", "reserved", "nlp"),
        ("b", "reserved", "eng"),
        ("c", "reserved", None),
        ("d", "drained", None),
    ]


def test_a_node_list_gives_whole_cards_and_shards(scenario):
    nodes = {
        "plain": "gpu:a100:4(S:0,1),shard:a100:16(S:0,1)",
        "untyped": "gpu:2,mps:200",
        "mig": "gpu:a100:2,gpu:3g.40gb:2,gpu:1g.10gb:7",
        "cpu": "(null)",
    }
    scenario.write(
        "nodes.txt",
        "".join(
            f"NodeName={name} Arch=x86_64\n   CPUAlloc=0 CPUTot=32\n   Gres={gres}\n"
            "   State=IDLE\n   Reason=was Gres=gpu:9\n\n"
            for name, gres in nodes.items()
        ),
    )
    scenario.ingest()
    assert stored(scenario, HOST_RECORDS, "host, gpu_count, gpu_model, shard_count, mps_count") == [
        ("mig", 4, "a100", None, None),
        ("plain", 4, "a100", 16, None),
        ("untyped", 2, None, None, 200),
    ]
