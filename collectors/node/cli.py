"""The commands for GPU hosts. The full program and the single file both parse them here."""

from __future__ import annotations

import math
import os
import sys
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gpuledger.collectors.node import machine
from gpuledger.collectors.node.messages import NodeError, printable, say
from gpuledger.collectors.node.readings import Recorder
from gpuledger.collectors.node.spool import DEFAULT_MAX_MIB

if TYPE_CHECKING:
    from gpuledger.collectors.node.janitor import Price

SUMMARIES = {
    "agent": "Sample this host's GPUs and their processes into a spool.",
    "run": "Record a command as a run: its GPUs, samples, outcome and checkpoints.",
    "janitor": "List the processes that hold GPUs idle, from the agent's history.",
}
_SERVICE_SPOOL = Path("/var/lib/gpuledger/spool")


def main(
    arguments: Sequence[str],
    home: Path | None = None,
    known_price: Callable[[Path, str, str | None], Price | None] = lambda *_: None,
) -> int:
    """`known_price` takes the home, the host and the GPU's model."""
    options = parser().parse_args(arguments)
    options.known_price = known_price
    named_home = options.home or home or os.environ.get("GPULEDGER_HOME")
    options.home = Path(named_home or "gpuledger-home").expanduser().absolute()
    spool = options.spool or os.environ.get("GPULEDGER_SPOOL")
    is_in_home = named_home and (options.home / "spool").is_dir()
    if options.act is _janitor and not (spool or is_in_home) and _SERVICE_SPOOL.is_dir():
        spool = _SERVICE_SPOOL
    options.spool = Path(spool or options.home / "spool").expanduser().absolute()
    try:
        return int(options.act(options))
    except (NodeError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def parser() -> ArgumentParser:
    top = ArgumentParser(prog="gpuledger", description="gpuledger's commands for GPU hosts.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    declarations = {"agent": _declare_agent, "run": _declare_run, "janitor": _declare_janitor}
    for name, declare in declarations.items():
        command = commands.add_parser(
            name, help=SUMMARIES[name], description=SUMMARIES[name], allow_abbrev=False
        )
        declare(command)
        _declare_places(command)
    return top


def _declare_places(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--spool", metavar="DIR", help="Default: $GPULEDGER_SPOOL, else HOME/spool.")
    add("--home", type=Path, metavar="DIR", help="Default: $GPULEDGER_HOME, else ./gpuledger-home.")
    add("--host", metavar="NAME", help="This machine's name in your job records.")
    add(
        "--host-root",
        type=Path,
        default=Path("/"),
        metavar="DIR",
        help="Where a container has the host's /proc, /sys, /run, /etc and /var.",
    )


def _declare_recording(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--interval", type=_number(0.1, 600), default=10, metavar="SECONDS", help="Default: 10.")
    add("--resource-id", metavar="ID", help="This machine's id on the bill. Default: its own.")


def _declare_agent(command: ArgumentParser) -> None:
    command.set_defaults(act=_agent)
    _declare_recording(command)
    add = command.add_argument
    add(
        "--max-spool-mib",
        type=_number(1),
        default=DEFAULT_MAX_MIB,
        metavar="MIB",
        help=f"Beyond this, the oldest segments are deleted. Default: {DEFAULT_MAX_MIB}.",
    )
    add("--duration", type=_number(0), default=math.inf, metavar="SECONDS", help="Stop after this.")
    add(
        "--write-zipapp",
        type=Path,
        metavar="FILE",
        help="Only write the single-file build, which needs nothing but nvidia-ml-py.",
    )


def _agent(options: Namespace) -> int:
    if options.write_zipapp:
        from gpuledger.collectors.node.single_file import write_zipapp

        write_zipapp(options.write_zipapp)
        print(f"Wrote {options.write_zipapp}")
        return 0
    from gpuledger.collectors.node.agent import run_agent

    root = options.host_root
    recorder = Recorder(
        options.host or machine.host_name(),
        "agent",
        options.interval,
        options.resource_id or machine.resource_id(root),
        machine.boot_id(root),
    )
    run_agent(options.spool, recorder, root, options.max_spool_mib, options.duration)
    return 0


def _declare_run(command: ArgumentParser) -> None:
    command.set_defaults(act=_run)
    command.usage = "%(prog)s [options] -- COMMAND..."
    add = command.add_argument
    for label in ("team", "experiment", "sweep"):
        variable = f"GPULEDGER_{label.upper()}"
        default = os.environ.get(variable) or None
        add(f"--{label}", default=default, metavar="NAME", help=f"Default: ${variable}.")
    add(
        "--label",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="A label for dimensions and team rules. May be repeated.",
    )
    add("--run-id", metavar="ID", help="Give one id on each host of a run. Default: a new one.")
    add("--checkpoint-dir", type=Path, metavar="DIR", help="Where the job saves checkpoints.")
    add("--preemptible", action="store_true", help="SIGTERM means preempted, and not cancelled.")
    _declare_recording(command)
    add("command", nargs=REMAINDER, metavar="COMMAND", help="The command and its arguments.")


def _run(options: Namespace) -> int:
    from gpuledger.collectors.node.labels import kept_labels
    from gpuledger.collectors.node.run import RunOptions, run_command

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise NodeError("Give a command, as in: gpuledger run -- python train.py")
    if not all("=" in label for label in options.label):
        raise NodeError("Write a label as KEY=VALUE, as in: --label project=atlas")
    labels = list(dict(label.split("=", 1) for label in options.label).items())
    if left_out := len(labels) - len(kept_labels(labels)):
        say(f"left out {left_out} of the labels: they are empty or too long, or look like secrets.")
    return run_command(
        command,
        RunOptions(
            options.spool,
            options.host_root,
            options.interval,
            options.host,
            options.resource_id,
            options.run_id,
            options.team,
            options.experiment,
            options.sweep,
            options.checkpoint_dir,
            options.preemptible,
            labels,
        ),
    )


def _declare_janitor(command: ArgumentParser) -> None:
    command.set_defaults(act=_janitor)
    add = command.add_argument
    add("--idle-hours", type=_number(0.0001), default=4, metavar="HOURS", help="Default: 4.")
    add("--idle-util-pct", type=_number(0, 100), default=5, metavar="PCT", help="Default: 5.")
    add("--per-gpu-hour", type=_price, metavar="PRICE", help="What an hour of one GPU costs.")
    add("--currency", default="USD", metavar="CODE", help="That price's currency. Default: USD.")
    add("--format", choices=("table", "json"), default="table")
    add(
        "--exempt",
        action="append",
        default=[],
        metavar="PATTERN",
        help="Spare this user, team, program, PID, job, pod, namespace or notebook. May repeat.",
    )
    add("--terminate", action="store_true", help="Warn the owners, then end the processes.")
    add(
        "--warn-minutes",
        type=_number(0, 10**4),
        default=10,
        metavar="MINUTES",
        help="From the warning to SIGTERM. Default: 10.",
    )
    add(
        "--warn-command",
        metavar="COMMAND",
        help="A shell command that passes $GPULEDGER_MESSAGE on to $GPULEDGER_USER.",
    )
    add(
        "--kill-after-seconds",
        type=_number(0),
        default=60,
        metavar="SECONDS",
        help="From SIGTERM to SIGKILL. Default: 60.",
    )
    add("--log", type=Path, metavar="FILE", help="Default: janitor.log, beside the spool.")


def _janitor(options: Namespace) -> int:
    from gpuledger.collectors.node.janitor import JanitorOptions, Price, run_janitor

    @cache
    def price_of(host: str, gpu_model: str | None) -> Price | None:
        if options.per_gpu_hour:
            return Price(options.per_gpu_hour, options.currency.upper(), "--per-gpu-hour")
        known: Price | None = options.known_price(options.home, host, gpu_model)
        return known

    return run_janitor(
        JanitorOptions(
            options.spool,
            options.host_root,
            options.host or machine.host_name(),
            options.idle_hours,
            options.idle_util_pct,
            options.exempt,
            price_of,
            options.format == "json",
            options.terminate,
            options.warn_minutes,
            options.warn_command,
            options.kill_after_seconds,
            options.log or options.spool.parent / "janitor.log",
        )
    )


def _price(text: str) -> Decimal:
    _number(0.0001)(text)
    return Decimal(text)


def _number(least: float, most: float = 10**9) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) <= most:
            raise ArgumentTypeError(f"give a number from {least:,} to {most:,}")
        return float(text)

    return number
