"""The Dagster definitions, for the home in GPULEDGER_HOME."""

import warnings
from collections.abc import Mapping

import dagster as dg

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings import load_settings
from gpuledger.models.settings.base import Source
from gpuledger.models.settings.operations import Schedule
from gpuledger.pipelines.ingest.collect import sources_of
from gpuledger.pipelines.orchestration import automation, model_assets, output_assets, source_assets
from gpuledger.pipelines.orchestration.common import HomeResource
from gpuledger.pipelines.orchestration.delivery_assets import deliveries_asset
from gpuledger.pipelines.storage.home import Home


def definitions_for(home: Home | None = None) -> dg.Definitions:
    """The home gives the sources and the schedule. Each run reads the settings again."""
    resource = HomeResource(folder=str(home.folder) if home else None)
    home = resource.locate()
    sources: Mapping[str, Source]
    try:
        sources, schedule = sources_of(home), load_settings(home.settings_file).schedule
    except GpuledgerError as error:
        # Load anyway, so that the next run fails visibly on the same error.
        dg.get_dagster_logger().error(str(error))
        sources, schedule = {}, Schedule()
    resources = {"gpuledger_home": resource}
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.Definitions(
            # Bound here, so that `defs.assets` also runs outside these definitions.
            assets=dg.with_resources(
                [
                    *(source_assets.source_asset(name, source) for name, source in sources.items()),
                    source_assets.record_assets(list(sources)),
                    model_assets.slices_asset(schedule.first_day),
                    model_assets.months_asset(schedule.first_day),
                    model_assets.model_assets(),
                    output_assets.report,
                    output_assets.current_report,
                    output_assets.monthly_report_asset(schedule.first_day),
                    output_assets.export,
                    deliveries_asset(schedule.first_day),
                    output_assets.alerts,
                ],
                resources,
            ),
            jobs=automation.JOBS,
            schedules=[*automation.schedules(schedule), *automation.polling(schedule, sources)],
            sensors=automation.sensors(schedule, resource),
            # A process for each step would cost more than the steps do.
            executor=dg.in_process_executor,
        )


defs = definitions_for()
