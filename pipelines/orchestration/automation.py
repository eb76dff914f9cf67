"""The jobs, and the schedules and sensors that start them."""

import json
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial

import dagster as dg

from gpuledger.models.settings.base import Source
from gpuledger.models.settings.operations import Schedule
from gpuledger.pipelines.orchestration.common import HomeResource, LoggedProgress
from gpuledger.pipelines.orchestration.delivery_assets import DELIVERIES
from gpuledger.pipelines.orchestration.model_assets import MONTHS, WAREHOUSE
from gpuledger.pipelines.orchestration.output_assets import FAILED_RUN_TAG
from gpuledger.pipelines.orchestration.source_assets import keeps_no_history, source_key
from gpuledger.pipelines.storage.fingerprint import is_up_to_date

_BUILD = dg.AssetSelection.groups(
    "staging", "core", "marts", "deprecated"
) | dg.AssetSelection.assets(WAREHOUSE, "export")
_ANALYZE = (
    dg.AssetSelection.groups("sources", "record") | _BUILD | dg.AssetSelection.assets("report")
)

# dagster.yaml runs one job of each queue at a time, so that a poll never waits for a build.
_QUEUE_TAG = "gpuledger/queue"
_job = partial(dg.define_asset_job, run_tags={_QUEUE_TAG: "builds"})

analyze = _job("analyze", _ANALYZE, description="Collect, build, check and report")
daily = _job(
    "daily",
    _ANALYZE | dg.AssetSelection.assets("daily_slices", "current_report", "alerts"),
    description="Collect, slice a day, build, check, report and alert",
)
monthly = _job(
    "monthly",
    _BUILD | dg.AssetSelection.assets(MONTHS, "monthly_report", DELIVERIES),
    description="Build a month, check, publish, and write and deliver its report",
)
alert = _job("alert", "alerts", description="Alert from the warehouse as it is")
JOBS = (analyze, daily, monthly, alert)


def schedules(settings: Schedule) -> list[dg.ScheduleDefinition]:
    on = dg.DefaultScheduleStatus.RUNNING

    @dg.schedule(settings.daily_cron, job=daily, execution_timezone="UTC", default_status=on)
    def every_day(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
        """Runs `daily` for yesterday."""
        yesterday = context.scheduled_execution_time.date() - timedelta(days=1)
        return dg.RunRequest(partition_key=str(max(yesterday, settings.first_day)))

    @dg.schedule(settings.monthly_cron, job=monthly, execution_timezone="UTC", default_status=on)
    def every_month(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
        """Runs `monthly` for last month."""
        last_month = context.scheduled_execution_time.date().replace(day=1) - timedelta(days=1)
        return dg.RunRequest(partition_key=f"{max(last_month, settings.first_day):%Y-%m}")

    return [every_day, every_month]


def polling(settings: Schedule, sources: Mapping[str, Source]) -> list[dg.ScheduleDefinition]:
    keys = [source_key(name) for name, source in sources.items() if keeps_no_history(source)]
    if not keys:
        return []
    poll = dg.define_asset_job(
        "poll",
        keys,
        description="Collect the sources that keep no history",
        run_tags={_QUEUE_TAG: "polls"},
    )
    return [
        dg.ScheduleDefinition(
            "every_few_minutes",
            cron_schedule=settings.poll_cron,
            job=poll,
            execution_timezone="UTC",
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description="Runs `poll`.",
        )
    ]


def sensors(settings: Schedule, resource: HomeResource) -> list[dg.SensorDefinition]:
    on, seconds = dg.DefaultSensorStatus.RUNNING, settings.watch_seconds

    @dg.sensor(job=analyze, minimum_interval_seconds=seconds, default_status=on)
    def new_files(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Runs `analyze` when a source's files have changed, then stayed the same for a tick."""
        from gpuledger.pipelines.orchestration.watching import file_digests

        cursor = json.loads(context.cursor or '{"seen": {}, "taken": {}}')
        seen = dict(file_digests(resource.locate(), LoggedProgress()))
        # A file that is still being copied must not be loaded.
        settled = dict(seen.items() & cursor["seen"].items() - cursor["taken"].items())
        context.update_cursor(json.dumps({"seen": seen, "taken": cursor["taken"] | settled}))
        return dg.RunRequest() if settled else dg.SkipReason("No source has new, settled files.")

    @dg.sensor(job=monthly, minimum_interval_seconds=seconds, default_status=on)
    def restated_bills(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        """Writes a month's report again when its bill changes."""
        from gpuledger.pipelines.orchestration.watching import bill_digests

        home = resource.locate()
        if not (home.warehouse.exists() and is_up_to_date(home)):
            return
        bills = bill_digests(home)
        before = json.loads(context.cursor) if context.cursor else bills
        context.update_cursor(json.dumps(bills))
        for month, digest in sorted(bills.items()):
            is_reported = month >= f"{settings.first_day:%Y-%m}" and (home.reports / month).exists()
            if is_reported and before.get(month) != digest:
                yield dg.RunRequest(partition_key=month)

    @dg.sensor(job=monthly, minimum_interval_seconds=seconds, default_status=on)
    def new_revisions(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest]:
        """Writes and delivers a month's report when the month is closed."""
        from gpuledger.pipelines.orchestration.watching import latest_revisions

        home = resource.locate()
        if not (home.warehouse.exists() and is_up_to_date(home)):
            return
        revisions = latest_revisions(home)
        # The first tick only takes note, so that old months are not sent out.
        before = json.loads(context.cursor) if context.cursor else revisions
        context.update_cursor(json.dumps(revisions))
        for month, revision in sorted(revisions.items()):
            if month >= f"{settings.first_day:%Y-%m}" and before.get(month) != revision:
                yield dg.RunRequest(partition_key=month)

    @dg.run_failure_sensor(monitored_jobs=[daily, monthly], request_job=alert, default_status=on)
    def failed_runs(context: dg.RunFailureSensorContext) -> Iterator[dg.RunRequest]:
        """Alerts must go out when a build fails, and say that it did."""
        steps = {event.step_key for event in context.get_step_failure_events()}
        if steps != {"alerts"} and resource.locate().warehouse.exists():
            run = context.dagster_run
            where = f" at {', '.join(sorted(map(str, steps)))}" * bool(steps)
            cause = f"Run {run.run_id[:8]} of the job {run.job_name} failed{where}."
            yield dg.RunRequest(tags={FAILED_RUN_TAG: cause})

    return [new_files, restated_bills, new_revisions, failed_runs]
