"""How to reach AWS. Credentials are never settings: they come from boto3's usual chain."""

from typing import Annotated

from gpuledger.models.settings.base import Name, Source, Url, written_as

RoleArn = Annotated[
    str, written_as(r"arn:aws[a-z-]*:iam::\d{12}:role/\S+", "arn:aws:iam::ACCOUNT:role/NAME")
]


class AwsAccess(Source):
    profile: Name | None = None
    role_arn: RoleArn | None = None
    region: Name | None = None
    endpoint_url: Url | None = None
