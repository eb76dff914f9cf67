"""TensorBoard's event files, for a run's steps and loss. They name no GPU, and so make no run."""

import re
import struct
from collections.abc import Iterator
from typing import IO

from gpuledger.collectors.node.log_patterns import STATED
from gpuledger.collectors.node.log_scan import LogScan
from gpuledger.collectors.parsing.layouts import Head
from gpuledger.collectors.parsing.reader import Reader, Reading
from gpuledger.collectors.parsing.training_rows import training_rows
from gpuledger.collectors.runs.job_logs import ids_in_folders
from gpuledger.collectors.runs.tracker_history import as_ms, flat_settings, main_loss
from gpuledger.collectors.runs.tracker_runs import from_epoch
from gpuledger.collectors.runs.wandb_records import Message
from gpuledger.collectors.runs.wandb_values import json_object

# After the host come the process id and a counter, where the writer adds them.
_FILE_NAME = re.compile(r"events\.out\.tfevents\.\d+\.(.+?)(?:\.\d+\.\d+)?(?:\.v2)?(?:\.gz)?")
_LENGTH = struct.Struct("<Q4x")
_CHECKSUM_BYTES = 4
_MAX_RECORD_BYTES = 1 << 20  # larger ones are images and graphs
# The fields of tensorflow.Event, Summary.Value and TensorProto.
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_TENSOR_CONTENT, _FLOAT_VALUES, _STRING_VALUES = 4, 5, 8
_NOT_TRAINING = ("validation", "val", "valid", "eval", "test")
_ARGUMENTS_TAG = "args/text_summary"  # Hugging Face's Trainer


def _sniffs(head: Head) -> bool:
    return bool(_FILE_NAME.fullmatch(head.file.path.name))


def _records(stream: IO[bytes], size_bytes: int) -> Iterator[bytes | None]:
    """None stands for a torn or damaged end."""
    while header := stream.read(_LENGTH.size):
        length = _LENGTH.unpack(header)[0] if len(header) == _LENGTH.size else size_bytes
        end = stream.tell() + length + _CHECKSUM_BYTES
        if end > size_bytes:
            yield None
            return
        if length <= _MAX_RECORD_BYTES:
            yield stream.read(length)
        stream.seek(end)


def _scalar(value: Message) -> float | None:
    tensor = Message(value.raw(_TENSOR))
    packed = (
        value.fixed.get(_SIMPLE_VALUE)
        or tensor.raw(_TENSOR_CONTENT)
        or tensor.raw(_FLOAT_VALUES)
        or tensor.fixed.get(_FLOAT_VALUES)
    )
    return _unpacked(packed or b"")


def _unpacked(packed: bytes) -> float | None:
    code = {4: "<f", 8: "<d"}.get(len(packed))
    return struct.unpack(code, packed)[0] if code else None


def _read(reading: Reading) -> None:
    path, snapshot = reading.file.path, reading.snapshot.path
    scans: dict[str, LogScan] = {}
    arguments: object = None
    with snapshot.open("rb") as stream:
        for record in _records(stream, snapshot.stat().st_size):
            if record is None:
                reading.skip_rows(1, "a torn or damaged last record")
            elif b"loss" in record.lower() or _ARGUMENTS_TAG.encode() in record:
                event = Message(record)
                moment = from_epoch(_unpacked(event.fixed.get(_WALL_TIME, b"")))
                for value in Message(event.raw(_SUMMARY)).messages(1):
                    tag, loss = value.text(_TAG), _scalar(value)
                    if tag == _ARGUMENTS_TAG:
                        arguments = json_object(Message(value.raw(_TENSOR)).raw(_STRING_VALUES))
                    elif moment and loss is not None and main_loss([*scans, tag]) == tag:
                        scan = scans.get(tag) or scans.setdefault(tag, LogScan())
                        scan.take_metric("step", STATED, event.integer(_STEP), as_ms(moment), loss)
                        reading.rows_read += 1
    # Keras gives its validation loss the same tag, in a folder of its own.
    if (tag := main_loss(scans) or "") and path.parent.name not in _NOT_TRAINING:
        scans[tag].configure(flat_settings(arguments))
        name = _FILE_NAME.fullmatch(path.name)
        host = reading.options.host or (name and name[1])
        run = {"run_ids": [*ids_in_folders(path), host], "host": host}  # a pod is its own host
        reading.rows.update(training_rows(scans[tag].trainings(), str(path), run))


READERS = (
    Reader(
        "tensorboard",
        "TensorBoard event file",
        signature=(),
        read=_read,
        options=("host",),
        survives_truncation=True,
        sniffs=_sniffs,
        is_binary=True,
    ),
)
