"""One small made-up input of each format, as documents by file name.

Each is about a host, run and account of its own number, so that many can be loaded together and
none hides another.
"""

import base64
import gzip
import io
import json
import struct
import zlib

import pyarrow
import pyarrow.parquet
import yaml

from support import cluster
from support.cloud_bills import azure_line, gcp_line, json_lines
from support.cluster import epoch
from support.mutation import Document
from support.scenario import as_csv, cur_line, focus_line, iso


def _json(tree):
    return Document(tree, json.dumps)


def _yaml(tree):
    return Document(tree, lambda tree: yaml.dump(tree, Dumper=yaml.CDumper, width=10**6))


def _table(*rows, **dialect):
    def encode(rows):
        return as_csv([row if isinstance(row, dict) else {"": row} for row in rows], **dialect)

    return Document(list(rows), encode)


def _listing(number):
    host, owner = f"n{number}", {"kind": "ReplicaSet", "name": "serve-abc"}
    labels = {"gpu.count": 7, "gpu.product": "A100-40GB-MIG-1g.5gb", "gpu.replicas": 2}
    items = [
        cluster.pod(
            f"p{number}",
            state=cluster.terminated(30, 50, 1, message="CUDA out of memory"),
            last=cluster.terminated(0, 20, 137, "OOMKilled"),
            restarts=1,
            node=host,
            labels={"team": "nlp"},
            ownerReferences=[owner],
            deletionTimestamp=iso(51),
            deletionGracePeriodSeconds=30,
        ),
        cluster.pod(f"q{number}", node=host, limits={"nvidia.com/mig-3g.20gb": "2"}),
        cluster.node(host, {"nvidia.com/gpu": "14"}, labels, f"aws:///zone/i-{number}"),
    ]
    return {"apiVersion": "v1", "items": items, "kind": "List"}


def kubernetes_json(number):
    return {"pods-20260302T0100Z.json": _json(_listing(number))}


def kubernetes_yaml(number):
    return {"pods-20260302T0100Z.yaml": _yaml(_listing(number))}


def _series(number):
    host, mig = f"n{number}", {"GPU_I_ID": "1", "GPU_I_PROFILE": "3g.20gb"}
    return [
        cluster.series("DEV_GPU_UTIL", 90, end=2, host=host, pod=f"p{number}", namespace="ml"),
        cluster.series("DEV_FB_USED", 900, end=2, host=host, hpc_job=str(number), modelName="L4"),
        cluster.series("PROF_GR_ENGINE_ACTIVE", 0.5, end=2, host=host, gpu=1, pod="m", **mig),
    ]


def prometheus_answer(number):
    return {"answer.json": _json({**cluster.answer(), "data": {"result": _series(number)}})}


def dcgm_scrape(number):
    def line(cells):
        if not isinstance(cells, dict):
            return f"{cells}\n"
        name, value, ms = (cells.get(key, "") for key in ("__name__", "value", "ms"))
        labels = (f"{key}={json.dumps(str(text))}" for key, text in list(cells.items())[1:-2])
        return f"{name}{{{','.join(labels)}}} {value} {ms}\n"

    lines = [
        {**each["metric"], "value": value, "ms": second * 1000}
        for each in _series(number)
        for second, value in each["values"][:1]
    ]
    return {"scrape.prom": Document(lines, lambda lines: "".join(map(line, lines)))}


def wandb_folder(number):
    folder = f"wandb/run-20260302_000000-r{number}/files"
    metadata = {
        **{"startedAt": iso(0), "heartbeatAt": iso(9), "host": f"n{number}", "exitcode": 1},
        **{"program": "train.py", "username": "ana", "slurm": {"gpus_on_node": "1"}},
        "gpu_nvidia": [{"name": "A100", "memoryTotal": "85899345920", "uuid": "GPU-0"}],
    }
    readings = {"system.gpu.0.gpu": 90, "system.gpu.0.memoryAllocated": 50}
    return {
        f"{folder}/wandb-metadata.json": _json(metadata),
        f"{folder}/wandb-summary.json": _json({"_timestamp": epoch(9), "_wandb": {"runtime": 600}}),
        f"{folder}/wandb-events.jsonl": Document(
            [{"_timestamp": epoch(minute), **readings} for minute in range(3)], json_lines
        ),
    }


def _varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _protobuf(message):
    if not isinstance(message, dict):
        return str(message).encode()
    fields = []
    for key, values in message.items():
        tag = key << 3 if isinstance(key, int) else 0
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                fields += _varint(tag), _varint(value)
            else:
                fields += _varint(tag | 2), _varint(len(_protobuf(value))), _protobuf(value)
    return b"".join(fields)


def wandb_records(number):
    def chunk(record):
        return struct.pack("<IHB", zlib.crc32(b"\1" + record), len(record), 1) + record

    items = [{1: "gpu.0.gpu", 16: "90"}, {1: "gpu.0.memoryAllocated", 16: "50"}]
    records = [
        {17: {1: f"r{number}", 3: "project", 10: ["team:nlp"], 17: {1: epoch(0), 2: 5}}},
        {26: {12: f"n{number}", 19: 1, 24: [{1: "A100", 2: 80 << 30}], 27: [{1: "a", 2: "1"}]}},
        *({7: {2: {1: epoch(minute)}, 3: items}} for minute in range(3)),
        {2: {1: [{1: "_timestamp", 16: str(epoch(5))}]}},
        {13: {2: {1: epoch(6)}, 3: "CUDA out of memory\n"}},
        {18: {1: 1, 2: 600}},
    ]
    return {
        f"run-r{number}.wandb": Document(
            records, lambda tree: b":W&B\xe1\xbe\0" + b"".join(map(chunk, map(_protobuf, tree)))
        )
    }


def spool_segment(number):
    host, ms = f"n{number}", epoch(0) * 1000
    whole = {"gpu_index": 0, "gpu_uuid": "GPU-0", "gpu_model": "L4", "mem_total_mib": 23034}
    devices = [whole, {"gpu_index": 1, "mig_slice": "1", "mig_profile": "3g.20gb"}]
    run = {"run_id": f"r{number}", "host": host, "outcome": "failed", "gpus": devices}
    lines = [
        {"gpuledger_spool": 1, "host": host, "origin": "agent", "interval_s": 60}
        | {"resource_id": f"i-{number}", "devices": devices},
        {"process": 0, "pid": 41, "user": "ana", "slurm_job_id": str(number)},
        {"run": {**run, "started_ms": ms, "ended_ms": ms + 90_000, "checkpoint_ms": ms + 9}},
        *(
            {"at_ms": at_ms, "gpus": [[90, None, 2000, 60.5, 9], [0]], "holds": [[0, 0, 1000]]}
            for at_ms in (ms, ms + 60_000)
        ),
    ]
    return {
        f"2026-03-02.{host}.agent-abc.000.jsonl": Document(
            json.loads(json.dumps(lines)), json_lines
        )
    }


def _job(number):
    return {
        **{"JobID": str(number), "User": "ana", "Account": "ml", "State": "FAILED"},
        **{"Submit": iso(0)[:-1], "Start": iso(0)[:-1], "End": iso(60)[:-1], "ElapsedRaw": 3600},
        **{"Timelimit": "1-00:00:00", "ExitCode": "1:0", "NodeList": f"n{number}x[1-2]"},
        "AllocTRES": "cpu=8,gres/gpu=2,gres/gpu:a100=2",
    }


def sacct_text(number):
    usage = {"NTasks": 2, "TRESUsageInTot": "gres/gpumem=8G,gres/gpuutil=150"}
    step = {**_job(number), "JobID": f"{number}.0", **usage}
    return {"sacct.txt": _table(_job(number), step, delimiter="|")}


def sacct_with_jobstats(number):
    def encode(summary):
        packed = base64.b64encode(gzip.compress(_json(summary).as_bytes(), mtime=0)).decode()
        return as_csv([{**_job(number), "AdminComment": f"JS1:{packed}"}], delimiter="|")

    node = {"gpu_utilization": {"0": 40.5}, "gpu_used_memory": {"0": 1 << 30}}
    nodes = {f"n{number}x1": node, f"n{number}x2": dict(node)}
    return {"sacct.txt": Document({"nodes": nodes}, encode)}


def sacct_json(number):
    end = {"set": True, "infinite": False, "number": epoch(60)}
    step = {"step": {"id": "1.0"}, "state": ["FAILED"], "tasks": {"count": 2}}
    used = {"requested": {"total": [{"type": "gres", "name": "gpuutil", "count": 150}]}}
    job = {
        **{"allocation_nodes": 1, "association": {"user": "ana"}, "job_id": number + 1},
        **{"nodes": f"n{number}", "name": "train", "state": {"current": ["FAILED"]}},
        "time": {"start": epoch(0), "end": end, "elapsed": 3600, "limit": 60, "suspended": 0},
        "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]},
        "steps": [{**step, "time": {"elapsed": 3600}, "tres": used}],
    }
    return {"jobs.json": _json({"jobs": [job], "errors": []})}


def _cur(number):
    return [cur_line(start, payer=f"{number:012}", resource=f"i-{number}") for start in (0, 60)]


def aws_manifest(number):
    part = f"export/{number}/20260303T000000Z/bill-1.csv"
    manifest = {"reportKeys": [part], "runInfo": {"submittedTime": iso(0)}}
    return {f"export/{number}/bill-Manifest.json": _json(manifest), part: as_csv(_cur(number))}


def aws_cur(number):
    return {"cur.csv": _table(*_cur(number))}


def aws_cur_parquet(number):
    def encode(rows):
        names = _cur(number)[0]
        cells = {name: [row.get(name) for row in rows if isinstance(row, dict)] for name in names}
        out = io.BytesIO()
        texts = {name: list(map(str, values)) for name, values in cells.items()}
        pyarrow.parquet.write_table(pyarrow.table(texts), out)
        return out.getvalue()

    return {"cur.parquet": Document(_cur(number), encode)}


def focus(number):
    cells = {"BillingAccountId": f"f{number}", "ResourceId": f"i-{number}", "Tags": '{"team": "a"}'}
    return {"focus.csv": _table(focus_line(**cells), focus_line(60, 120, **cells))}


def gcp_export(number):
    cells = {"vm": f"n{number}", "billing_account_id": f"g{number}", "credits": {"DISCOUNT": -1}}
    return {"gcp.jsonl": Document([gcp_line(start, **cells) for start in (0, 60)], json_lines)}


def azure_export(number):
    return {"azure.csv": _table(azure_line(BillingAccountId=number, Tags='"team": "a"'))}


def plain_costs(number):
    row = {"provider": f"cloud{number}", "resource_id": f"n{number}", "cost": 6, "currency": "USD"}
    return {"costs.csv": _table({**row, "started_at": iso(0), "ended_at": iso(60), "gpu_count": 2})}


def plain_runs(number):
    row = {"run_id": f"r{number}", "host": f"n{number}", "outcome": "failed"}
    times = {"started_at": iso(0), "ended_at": iso(60), "last_checkpoint_at": iso(5)}
    again = {"started_at": iso(60), "ended_at": iso(90), "gpu_count": 2}
    return {"runs.csv": _table({**row, **times, "gpu_indices": "0 1"}, {**row, **again})}


def plain_samples(number):
    row = {"host": f"n{number}", "gpu_index": 0, "util_pct": 90, "mem_used_mib": 9, "power_w": 99}
    return {"samples.jsonl": Document([{"ts": iso(n), **row} for n in range(3)], json_lines)}


def plain_hosts(number):
    row = {"host": f"n{number}", "resource_id": f"i-{number}"}
    return {"hosts.csv": _table({**row, "valid_from": iso(0), "valid_to": iso(60)})}


def plain_units(number):
    row = {"experiment": f"e{number}", "unit": "images", "quantity": 5}
    return {"units.csv": _table({**row, "started_at": iso(0), "ended_at": iso(60)})}


def token_counters(number):
    labels = {"__name__": "vllm:prompt_tokens_total", "pod": f"p{number}", "model_name": "llama"}
    result = [{"metric": labels, "values": [[epoch(0), "5"], [epoch(1), "9"], [epoch(2), "1"]]}]
    data = {"resultType": "matrix", "result": result}
    return {"tokens.json": _json({"status": "success", "data": data})}


def capacity_blocks(number):
    row = {"reservation_id": f"cr-{number}", "instance_type": "p4d.24xlarge", "instance_count": 2}
    return {"blocks.csv": _table({**row, "started_at": iso(0), "ended_at": iso(120)})}


def nvidia_smi(number):
    row = {"index": 0, "name": "L4", "utilization.gpu [%]": "90 %", "memory.used [MiB]": "9 MiB"}
    rows = ({"timestamp": f"2026/03/02 00:0{minute}:00.000", **row} for minute in range(3))
    return {f"n{number}.csv": _table(*rows)}


def _lines(rows, separator=" "):
    def line(cells):
        return separator.join(map(str, cells)) if isinstance(cells, list) else str(cells)

    return Document(rows, lambda rows: "".join(f"{line(cells)}\n" for cells in rows))


def smi_screens(number):
    def screen(minute):
        return [
            ["Mon Mar ", 2, f"00:0{minute}:00", 2026],
            ["| NVIDIA-SMI", "550.90.07", "|"],
            ["|", 0, "NVIDIA L4", "On", "|", "00000000:3B:00.0", "Off |", 0, "|"],
            ["| N/A 45C P0", "60W", "/ 72W |", "900MiB", "/", "23034MiB", "|", "90%", "Default |"],
        ]

    return {f"n{number}.log": _lines([*screen(0), *screen(1)])}


def smi_dmon(number):
    rows = ([20260302, f"00:0{minute}:00", 0, 60, 90, 30] for minute in range(3))
    return {f"n{number}.log": _lines([["#Date", "Time", "gpu", "pwr", "sm", "mem"], *rows])}


def mlruns_folder(number):
    run = f"mlruns/1/{number:032x}"
    times = {"start_time": int(epoch(0) * 1000), "end_time": int(epoch(9) * 1000)}
    points = [[int(epoch(minute) * 1000), 90, minute] for minute in range(3)]
    return {
        "mlruns/1/meta.yaml": _yaml({"experiment_id": "1", "name": "ranking"}),
        f"{run}/meta.yaml": _yaml({"run_name": "base", "status": 3, "user_id": "ana", **times}),
        f"{run}/metrics/system/gpu_0_utilization_percentage": _lines(points),
        f"{run}/metrics/loss": _lines(points),
        f"{run}/params/max_steps": "100",
        f"{run}/tags/team": "nlp",
    }


MAPPINGS = """
[mappings.readings]
type = "samples"
columns = { ts = "At", host = "Box", gpu_index = "Card", util_pct = "Load", mem_used_mib = "Used" }
units = { utilization = "ratio", memory = "bytes" }

[mappings.bill]
constants = { currency = "USD", gpu_model = "H100" }
tags = { team = "Project" }

[mappings.bill.columns]
started_at = "Date"
provider = "Seller"
resource_id = "VM"
gpu_hours = "Quantity"
cost = "Amount"
"""


def mapped_samples(number):
    row = {"Box": f"n{number}", "Card": 0, "Load": 0.9, "Used": 2**30}
    return {"load.csv": _table(*({"At": iso(n), **row} for n in range(3)))}


def mapped_costs(number):
    row = {"Seller": f"cloud{number}", "VM": f"n{number}", "Project": "nlp", "Quantity": 48}
    return {"bill.csv": _table(*({"Date": f"2026-03-0{n}", **row, "Amount": 96} for n in (2, 3)))}


FILE_FORMATS = [
    *(smi_screens, smi_dmon, mlruns_folder, plain_units, token_counters),
    *(kubernetes_json, kubernetes_yaml, prometheus_answer, dcgm_scrape, spool_segment),
    *(wandb_folder, wandb_records, sacct_text, sacct_with_jobstats, sacct_json),
    *(aws_manifest, aws_cur, focus, gcp_export, azure_export, nvidia_smi),
    *(plain_costs, plain_runs, plain_samples, plain_hosts, capacity_blocks, aws_cur_parquet),
]

MODEL_CONFIG = _json(
    {
        "text_config": {
            **{"model_type": "qwen3_moe", "architectures": ["Qwen3"], "hidden_size": 1024},
            **{"num_attention_heads": 8, "num_key_value_heads": 2, "num_hidden_layers": 4},
            **{"intermediate_size": 2048, "vocab_size": 32000, "max_position_embeddings": 4096},
            **{"num_experts": 4, "num_experts_per_tok": 2, "mlp_only_layers": [0]},
        },
        "vision_config": {"hidden_size": 256, "depth": 2},
    }
)
TRAINING_CONFIG = _yaml(
    {
        **{"base_model": "org/model-7b", "adapter": "qlora", "lora_r": 8, "bf16": True},
        **{"micro_batch_size": 2, "sequence_len": 1024, "num_processes": 2, "stage": "sft"},
        **{"lora_target_modules": ["q_proj"], "optimizer": "adamw_8bit", "deepspeed": "zero2.json"},
        **{"gradient_checkpointing": True, "gradient_accumulation_steps": 4},
    }
)
