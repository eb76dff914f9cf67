"""Where `collect` pulls from. Credentials are never settings."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from gpuledger.models.settings.base import (
    Currency,
    Month,
    Name,
    OneOrMore,
    Patterns,
    Source,
    Url,
    VariableName,
    written_as,
)

RoleArn = Annotated[
    str, written_as(r"arn:aws[a-z-]*:iam::\d{12}:role/\S+", "arn:aws:iam::ACCOUNT:role/NAME")
]


class AwsAccess(Source):
    """Credentials come from boto3's usual chain."""

    profile: Name | None = None
    role_arn: RoleArn | None = None
    region: Name | None = None
    endpoint_url: Url | None = None


_Names = Annotated[tuple[Name, ...], OneOrMore]


class AwsBillSource(AwsAccess):
    type: Literal["aws_bills"]
    path: Name
    since: Month | None = None


class AwsInventorySource(AwsAccess):
    type: Literal["aws_inventory"]
    regions: _Names = ()
    profiles: _Names = ()
    role_arns: Annotated[tuple[RoleArn, ...], OneOrMore] = ()
    cloudtrail: bool = True

    @model_validator(mode="after")
    def _accounts_are_named_once(self) -> Self:
        if self.role_arn and self.role_arns:
            raise ValueError("give role_arn or role_arns, but not both")
        return self

    def accounts(self) -> list[AwsAccess]:
        """The roles are assumed with `profile`."""
        own = AwsAccess(**self.model_dump(include=set(AwsAccess.model_fields)))
        listed = [
            *(own.model_copy(update={"profile": each, "role_arn": None}) for each in self.profiles),
            *(own.model_copy(update={"role_arn": each}) for each in self.role_arns),
        ]
        return [own, *listed] if self.role_arn or not listed else listed


class AwsPriceSource(AwsAccess):
    type: Literal["aws_prices"]
    regions: _Names = ()


class GcpBillSource(Source):
    type: Literal["gcp_bills"]
    table: str
    project: Name | None = None
    since: Month | None = None
    max_gib_scanned: Annotated[float, Field(ge=0.01, le=10**6)] = 100
    endpoint_url: Url | None = None

    @model_validator(mode="after")
    def _table_is_a_plain_name(self) -> Self:
        # A table's name cannot be a query parameter, so nothing else may get into the SQL.
        if not re.fullmatch(r"[\w.:-]+\.\w+\.[\w-]+", self.table, re.ASCII):
            raise ValueError("table must be written project.dataset.table")
        return self


class GcpInventorySource(Source):
    type: Literal["gcp_inventory"]
    projects: Annotated[
        tuple[Annotated[str, written_as(r"[a-z0-9][a-z0-9.:-]*", "a project's id")], ...],
        OneOrMore,
        Field(min_length=1),
    ]
    endpoint_url: Url | None = None


class GcpPriceSource(Source):
    type: Literal["gcp_prices"]
    regions: _Names = ()
    currency: Currency = "USD"
    endpoint_url: Url | None = None


class PrometheusSource(Source):
    type: Literal["prometheus"]
    url: Url
    token_env: VariableName | None = None
    user: Name | None = None
    sign_in: Literal["aws", "google"] | None = None
    profile: Name | None = None
    role_arn: RoleArn | None = None
    region: Name | None = None
    tenant: Name | None = None
    ca_file: Path | None = None
    selector: Name | None = None
    host_label: Name | None = None
    cluster: Name | None = None
    history_days: Annotated[float, Field(gt=0, le=3660)] = 35

    @model_validator(mode="after")
    def _a_user_has_a_password(self) -> Self:
        if self.user and not self.token_env:
            raise ValueError("user needs token_env, the variable that holds the password")
        if self.sign_in and self.token_env:
            raise ValueError("give either sign_in or token_env")
        return self


class KubernetesSource(Source):
    type: Literal["kubernetes"]
    kubeconfig: Path | None = None
    context: Name | None = None
    cluster: Name | None = None
    namespaces: Patterns = ()
    read_logs: bool = True
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 120


class FileSource(Source):
    type: Literal["files"]
    path: Path
    host: Name | None = None
    timezone: Name | None = None
    columns: Name | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal_mark: Literal["point", "comma"] | None = None
    repeated_hour: Literal["first", "second"] | None = None
    encoding: Name | None = None


Days = Annotated[int, Field(ge=1, le=3660)]


class SlurmSource(Source):
    type: Literal["slurm"]
    command: Annotated[tuple[Name, ...], Field(min_length=1)] = ("sacct",)
    history_days: Days = 90
    chunk_days: Days = 7
    timeout_seconds: Annotated[float, Field(gt=0, le=86400)] = 900
    sees_all_jobs: bool = False
    read_nodes: bool = True
    read_logs: bool = True
    logs: Patterns = ()


class MlflowSource(Source):
    type: Literal["mlflow"]
    tracking_uri: Name | None = None
    experiments: Patterns = ("*",)
    history_days: Days = 90


class WandbSource(Source):
    type: Literal["wandb"]
    entity: Name
    projects: Patterns = ("*",)
    url: Url = "https://api.wandb.ai"
    token_env: VariableName = "WANDB_API_KEY"
    history_days: Days = 90


_HOME_SPOOL = "spool"


class SpoolSource(AwsAccess):
    type: Literal["spool"]
    path: Name = _HOME_SPOOL


def with_home_spool(sources: Mapping[str, Source], home_folder: Path) -> dict[str, Source]:
    """What `agent` and `run` write by default is collected with no setting."""
    spool = home_folder / _HOME_SPOOL
    is_named = any(
        isinstance(source, SpoolSource) and home_folder / source.path == spool
        for source in sources.values()
    )
    if is_named or not spool.is_dir():
        return dict(sources)
    return {_HOME_SPOOL: SpoolSource(type="spool"), **sources}


SOURCE_TYPES: dict[str, type[Source]] = {
    get_args(kind.model_fields["type"].annotation)[0]: kind
    for kind in (*Source.__subclasses__(), *AwsAccess.__subclasses__())
    if "type" in kind.model_fields
}
