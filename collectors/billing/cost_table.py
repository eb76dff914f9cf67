"""Reads any table of costs through a column mapping: the user's, or a built-in one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuledger.collectors.billing.common import (
    CURRENCY_IS_NO_CODE,
    MAX_GPUS_PER_MACHINE,
    provider_name,
    warn_of_gaps,
)
from gpuledger.collectors.parsing.cells import ENDS_BEFORE_START, Cells, Field, RowRule, not_rounded
from gpuledger.collectors.parsing.conversions import from_local_time, to_json_object
from gpuledger.collectors.parsing.mapped import mapped_field
from gpuledger.collectors.parsing.reader import Reading
from gpuledger.models.database import fetch_value, literal
from gpuledger.models.settings.mappings import CostColumns, CostMapping
from gpuledger.models.stored.bills import BILL_LINES
from gpuledger.models.stored.metered_usage import METERED_USAGE

_TYPED = (
    Field("started_at", "time", required=True),
    Field("ended_at", "time"),
    Field("last_day", "time"),
    Field("cost", "money", required=True),
    Field("gpu_count", "number", limits=(0, MAX_GPUS_PER_MACHINE)),
    Field("gpu_hours", "number", limits=(-1e9, 1e9)),
    Field("hours", "number", limits=(-1e6, 1e6)),
    Field("account", is_id=True),
    Field("resource_id", is_id=True),
)
_FIELDS = {name: Field(name) for name in CostColumns.model_fields} | {f.name: f for f in _TYPED}
_RULES = (
    ENDS_BEFORE_START,
    RowRule("last_day < started_at::date", "last_day", "is before the start"),
    not_rounded("resource_id"),
    CURRENCY_IS_NO_CODE,
)
_WORDS = "words(concat_ws(' ', service, description, instance_type))"
_NAMES_A_GPU = r"gpu|nvidia|rtx|\b(\d+x)?(g?[abhl]|mi)\d{2,3}"
_NOT_COMPUTE = (
    r"\b(storage|disks?|volumes?|file ?systems?|snapshots?|egress|ingress|bandwidth|transfer"
    r"|network(ing)?|ip|support|tax|vat)\b"
)
_CORES_OR_MEMORY = r"\b(v?cpus?|cores?|ram|memory)\b"


@dataclass(frozen=True)
class CostTable:
    """A built-in mapping may refine a user's with SQL over the mapped columns."""

    mapping: CostMapping
    extra_fields: Sequence[Field] = ()
    derived: dict[str, str] = field(default_factory=dict)
    """SQL that takes the place of a mapped column, or of `stated_measure`."""
    is_export: bool = False
    """Its times are UTC, and a row's period is a bucket, in which a machine may not have run."""

    def read(self, reading: Reading) -> None:
        cells = self._cells(reading)
        constants = {name: value for name, value in self.mapping.constants if value is not None}
        values = {
            name: f"coalesce({name}, {literal(value)})" for name, value in constants.items()
        } | {name: sql for name, sql in self.derived.items() if name != "stated_measure"}
        columns = ", ".join(f"{values.get(name, name)} as {name}" for name in _FIELDS)
        reading.connection.execute(
            f"""
            create or replace temp view mapped_rows as
            select {columns}, {self._tags()} as all_tags,
                {self.derived.get("stated_measure") or self._measure()} as stated_measure
            from cells
            """
        )
        if self.mapping.columns.cost and "currency" not in constants:
            warn_of_gaps(reading, cells)
        zone = reading.options.timezone or "UTC"
        rows = f"""(
            select * replace (
                {provider_name("provider")} as provider, {self._end(reading, zone)} as ended_at
            )
            from mapped_rows
        )"""
        period_hours = "date_diff('second', started_at, ended_at) / 3600"
        if self.mapping.columns.cost:
            reading.queries[BILL_LINES] = self._bill_lines(rows, zone, period_hours)
        else:
            reading.queries[METERED_USAGE] = f"""
                select * replace (
                    coalesce(gpu_hours, gpu_count * coalesce(hours, {period_hours})) as gpu_hours,
                    all_tags ->> 'team' as team
                ), coalesce(instance_type, gpu_model, description) as sku
                from {rows}
                where stated_measure in ('gpu_time', 'machine_time')
                    and coalesce(gpu_hours, gpu_count) > 0
            """

    def _cells(self, reading: Reading) -> Cells:
        fields = [
            mapped_field(_FIELDS[name], header, reading.layout)
            for name, header in self.mapping.columns
        ]
        fields += [
            mapped_field(Field(f"tag_{number}"), header, reading.layout)
            for number, header in enumerate(self.mapping.tags.values())
        ]
        fields.append(mapped_field(Field("billing_account"), None, reading.layout))
        rules = list(_RULES)
        if not self.mapping.constants.provider:
            rules.append(RowRule("provider is null", "provider", "needs a value"))
        cells = Cells(reading, [*fields, *self.extra_fields], rules, is_utc=self.is_export)
        cells.refuse_bad_rows()
        return cells

    def _tags(self) -> str:
        pairs = [f"{literal(key)}, tag_{number}" for number, key in enumerate(self.mapping.tags)]
        pairs.append("'team', cells.team")
        default_team = self.mapping.constants.team
        default = f"json_object('team', {literal(default_team)})" if default_team else "'{}'"
        # In a patch a null deletes its key, so blanks are dropped before the sets are merged.
        own = ", ".join(f"json_merge_patch('{{}}', json_object({pair}))" for pair in pairs)
        stated = f"coalesce({to_json_object('cells.tags')}, '{{}}')"
        return f"nullif(json_merge_patch({default}, {stated}, {own})::varchar, '{{}}')"

    def _measure(self) -> str:
        """NULL leaves it to the build, which looks for the machine in the catalogue."""
        columns, constants = self.mapping.columns, self.mapping.constants
        counts_gpus = bool(columns.gpu_hours or columns.gpu_count)
        is_all_gpus = bool(constants.gpu_count or (constants.gpu_model and not counts_gpus))
        has_model = "cells.gpu_model is not null"
        names_no_gpu = f"not ({has_model} or regexp_matches({_WORDS}, '{_NAMES_A_GPU}'))"
        is_part = f"regexp_matches({_WORDS}, '{_CORES_OR_MEMORY}')"
        # The column mapped as gpu_hours may be a quantity, which other lines fill with other units.
        return f"""case
            when {names_no_gpu} and regexp_matches({_WORDS}, '{_NOT_COMPUTE}') then 'other'
            when {names_no_gpu} and {is_part} and coalesce(cells.gpu_count, 0) = 0
                then 'machine_part'
            when gpu_hours <> 0 then 'gpu_time'
            when cells.gpu_count > 0 then 'machine_time'
            when {counts_gpus} and {is_part} then 'machine_part'
            when {is_all_gpus} or {has_model} and (cost < 0 or not {counts_gpus})
                then 'machine_time'
            when {counts_gpus} and (cells.gpu_count = 0 or gpu_hours = 0) then 'other'
        end"""

    def _end(self, reading: Reading, zone: str) -> str:
        start = _local("started_at", zone)
        period = self.mapping.period or _period_of_rows(reading, start)
        own_hours = "abs(coalesce(hours, gpu_hours / nullif(gpu_count, 0)))"
        fallback = f"started_at + to_seconds(3600 * coalesce(nullif({own_hours}, 0), 1))"
        period = period or ("hour" if self.is_export else None)
        if period:
            fallback = from_local_time(f"{start} + interval 1 {period}", zone)
        last_day = f"date_trunc('day', {_local('last_day', zone)}) + interval 1 day"
        # A row that starts and ends on the same date covers that day.
        return f"""coalesce(
            nullif(ended_at, started_at), {from_local_time(last_day, zone)}, {fallback}
        )"""

    def _bill_lines(self, rows: str, zone: str, period_hours: str) -> str:
        columns = self.mapping.columns
        has_end = bool(columns.ended_at or columns.last_day) and not self.is_export
        is_timed = "true" if has_end else "gpu_count > 0"
        return f"""
            select
                provider, account, region, service, description, resource_id, resource_name,
                instance_type, purchase_option, started_at, ended_at, stated_measure,
                if(stated_measure in ('other', 'machine_part'), null, gpu_model) as gpu_model,
                if(stated_measure in ('other', 'machine_part'), null, gpu_count) as gpu_count,
                strftime({_local("started_at", zone)}, '%Y-%m') as month,
                if(stated_measure = 'other' and regexp_matches({_WORDS}, '\\b(tax|vat)\\b'),
                    'Tax', 'Usage') as charge_type,
                cost < 0 as is_correction,
                false as is_unused,
                case
                    when stated_measure = 'gpu_time' then gpu_hours
                    when stated_measure = 'machine_time' or stated_measure is null
                        then coalesce(hours, if({is_timed}, {period_hours}, null))
                end as quantity,
                if(quantity is null, null, if(stated_measure = 'gpu_time', 'GPU hours', 'hours'))
                    as unit,
                upper(currency) as currency,
                cost as billed_cost,
                cost as effective_cost,
                all_tags as tags
            from {rows}
        """


def _local(time: str, zone: str) -> str:
    return time if zone == "UTC" else f"timezone({literal(zone)}, timezone('UTC', {time}))"


def _period_of_rows(reading: Reading, start: str) -> str | None:
    """The bucket that an export's rows were summed over. None if each row has its own length."""
    period: str | None = fetch_value(
        reading.connection,
        f"""
        select case
            when bool_or(start <> date_trunc('day', start)) then null
            when bool_and(day(start) = 1) and (count(distinct start) > 1 or max(hours) > 24)
                then 'month'
            when count(distinct dayofweek(start)) = 1 and count(distinct start) > 1
                and max(hours) > 24
                then 'week'
            else 'day'
        end
        from (select {start} as start, if(resource_id is null, null, hours) as hours
            from mapped_rows)
        """,
    )
    return period
