"""How to reach AWS. Credentials are never settings: they come from boto3's usual chain."""

from typing import Annotated

from pydantic import StringConstraints

from gpuledger.models.settings.base import Name, Source

# No user name or password, since the address is shown in messages.
Endpoint = Annotated[str, StringConstraints(pattern=r"^https?://[^@\s]+$")]
RoleArn = Annotated[str, StringConstraints(pattern=r"^arn:aws[a-z-]*:iam::\d{12}:role/\S+$")]


class AwsAccess(Source):
    profile: Name | None = None
    role_arn: RoleArn | None = None
    region: Name | None = None
    endpoint_url: Endpoint | None = None
