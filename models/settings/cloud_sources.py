"""The clouds as sources of bills, machines and prices."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpuledger.models.settings.aws_access import AwsAccess, RoleArn
from gpuledger.models.settings.base import Currency, Month, Name, OneOrMore, Source, Url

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


class GcpPriceSource(Source):
    type: Literal["gcp_prices"]
    regions: _Names = ()
    currency: Currency = "USD"
    endpoint_url: Url | None = None


SOURCES = (AwsBillSource, AwsInventorySource, AwsPriceSource, GcpBillSource, GcpPriceSource)
