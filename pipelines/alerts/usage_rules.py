"""The rules about what is going wrong on the GPUs now."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

from gpuledger.models.alert import Alert, alert_id
from gpuledger.models.database import Row
from gpuledger.models.freshness import RECORDS, SAMPLES
from gpuledger.pipelines.alerts.situation import Situation, amount_fields, in_cents, query_file
from gpuledger.reports.formats import Unit, counted, listed
from gpuledger.reports.text.alerts import explain_command, moment

# A host that fell silent this long before the others has probably been stopped.
_SILENCE = timedelta(hours=6)


def idle_instance(now: Situation) -> Iterator[Alert]:
    until = now.watermark_of(SAMPLES)
    if until is None or now.is_stale(until):
        yield from now.still_open("idle_instance")
        return
    hosts = now.rows(
        query_file("idle_hosts"),
        cutoff=now.cutoff,
        seen_since=until - _SILENCE,
        idle_hours=now.settings.alerts.idle_hours,
    )
    for host in hosts:
        unit = Unit(host["cost"] is not None, host["currency"])
        rate = host["cost"] / Decimal(host["priced_hours"]) if unit.is_money else Decimal(1)
        per_day = in_cents(rate * 24 * host["gpus"])
        if per_day >= now.floor(unit):
            yield _idle_alert(now, host, unit, rate * Decimal(host["gpu_hours"]), per_day)


def _idle_alert(now: Situation, host: Row, unit: Unit, so_far: Decimal, per_day: Decimal) -> Alert:
    runs = host["run_ids"] or []
    if runs:
        step = "End the run if it is forgotten or hung."
    elif host["is_cash"] and host["is_advised_to_commit"]:
        step = (
            "Give it work. If there is none, stop it, and commit to one machine fewer than advised."
        )
    else:
        step = "Stop the machine." if host["is_cash"] else "It is paid for: give it work."
    return Alert(
        rule="idle_instance",
        team=host["team"],
        category="idle",
        subject=host["host"],
        day=now.day,
        title=f"{host['host']} has been idle for {host['hours']:,.1f} hours, at about "
        f"{unit.phrase(per_day)} a day",
        evidence=(
            f"Samples show no work on its {counted(host['gpus'], 'GPU')} from "
            f"{moment(host['since'])} to {moment(host['last_seen'])}: about "
            f"{unit.phrase(in_cents(so_far))} so far.",
            f"Held by run {listed(runs)}." if runs else "No recorded run holds it.",
        ),
        runs=tuple(runs),
        next_step=f"{step} See {explain_command(host['host'])}",
        **amount_fields(unit, so_far),
    )


def oom_loop(now: Situation) -> Iterator[Alert]:
    until = now.watermark_of(RECORDS)
    if until is None:
        return
    chains = now.rows(
        query_file("oom_chains"),
        cutoff=now.cutoff,
        attempts=now.settings.alerts.oom_attempts,
        since=until - timedelta(days=2),
    )
    for chain in chains:
        subject = f"{chain['user']} {chain['work']}"
        is_open = alert_id("oom_loop", chain["team"], "oom_retry", subject) in now.open_alerts
        if now.is_stale(chain["last_ended"]) and not is_open:
            continue
        unit = Unit(chain["cost"] is not None, chain["currency"])
        lost = chain["cost"] if unit.is_money else chain["gpu_hours"]
        if chain["outcome"] == "gpu_oom":
            memory, step = "GPU", "Size it with `gpuledger preflight` before the next try."
        else:
            memory, step = "host", "Ask for more host memory, or use fewer data-loader workers."
        runs = list(dict.fromkeys(chain["run_ids"]))
        yield Alert(
            rule="oom_loop",
            team=chain["team"],
            category="oom_retry",
            subject=subject,
            day=now.day,
            title=f"{chain['work']} ran out of {memory} memory {chain['attempts']} times in a row"
            + (f", and lost {unit.phrase(in_cents(lost))}" if lost else ""),
            evidence=(
                f"From {moment(chain['first_started'])} to {moment(chain['last_ended'])}, and no "
                "attempt has completed since.",
                f"Runs: {listed(runs)}.",
            ),
            runs=tuple(runs),
            next_step=f"{step} See {explain_command(chain['run_ids'][-1])}",
            **({} if lost is None else amount_fields(unit, lost)),
        )
