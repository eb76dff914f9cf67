"""boto3 clients, with error messages that say what to do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

from gpuledger.collectors.clients.failures import well_formed
from gpuledger.models.errors import GpuledgerError, TransientError
from gpuledger.models.settings.sources import AwsAccess

_DEFAULT_REGION = "us-east-1"
_TRIES = 5
_DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "AllAccessDisabled"}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired", "TokenRefreshRequired"}
_REJECTED = {
    "AuthFailure",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_BUSY = {"RequestLimitExceeded", "SlowDown", "Throttling", "ThrottlingException", "RequestTimeout"}
_RENEW = "Renew them, for example with `aws sso login`."


class AwsAccount:
    """One set of credentials."""

    def __init__(self, access: AwsAccess) -> None:
        self._access = access

    @cached_property
    def _session(self) -> Any:
        return _new_session(self._access.profile)

    @cached_property
    def _role_session(self) -> Any:
        """A role's keys last an hour, and a first pull may take longer."""
        from botocore.credentials import RefreshableCredentials

        credentials = RefreshableCredentials.create_from_metadata(
            self._assume_role(), self._assume_role, "assume-role"
        )
        provider = SimpleNamespace(load_credentials=lambda: credentials)
        return _new_session(self._access.profile, credential_provider=provider)

    def _assume_role(self) -> dict[str, str]:
        with aws_errors("sts:AssumeRole", str(self._access.role_arn)):
            keys = self._client(self._session, "sts", self.region).assume_role(
                RoleArn=self._access.role_arn, RoleSessionName="gpuledger"
            )["Credentials"]
            return {
                "access_key": keys["AccessKeyId"],
                "secret_key": keys["SecretAccessKey"],
                "token": keys["SessionToken"],
                "expiry_time": keys["Expiration"].isoformat(),
            }

    @property
    def region(self) -> str:
        with aws_errors("any permission", "the AWS profile"):
            return self._access.region or self._session.region_name or _DEFAULT_REGION

    def client(self, service: str, region: str | None = None) -> Any:
        region = region or self.region
        session = self._role_session if self._access.role_arn else self._session
        return self._client(session, service, region)

    def sign_get(self, service: str, permission: str, url: str) -> dict[str, str]:
        """The SigV4 headers, for an API that boto3 has no client for."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        session = self._role_session if self._access.role_arn else self._session
        request = AWSRequest("GET", url)
        with aws_errors(permission, url.partition("?")[0]):
            credentials = session.get_credentials()
            keys = credentials and credentials.get_frozen_credentials()
            SigV4Auth(keys, service, self.region).add_auth(request)
        return dict(request.headers.items())

    def _client(self, session: Any, service: str, region: str) -> Any:
        from botocore.config import Config

        # The standard mode backs off on each service's own throttling errors.
        tries = {} if os.environ.get("AWS_MAX_ATTEMPTS") else {"total_max_attempts": _TRIES}
        retries = {"mode": "standard", **tries}
        config = Config(retries=retries, connect_timeout=10, read_timeout=60)
        with aws_errors("any permission", f"{service} in {region}"):
            return session.client(
                service, region, endpoint_url=self._access.endpoint_url, config=config
            )


def _new_session(profile: str | None, **components: Any) -> Any:
    import boto3
    import botocore.session

    core = botocore.session.get_session()
    for name, component in {"data_loader": _api_models(), **components}.items():
        core.register_component(name, component)
    with aws_errors("any permission", "the AWS profile"):
        return boto3.Session(botocore_session=core, profile_name=profile)


@cache
def _api_models() -> Any:
    """Shared between accounts, since EC2's API model takes half a second to load."""
    from botocore.loaders import create_loader

    return create_loader()


def as_stored_time(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)


def error_code(error: BaseException | None) -> str:
    return str((getattr(error, "response", None) or {}).get("Error", {}).get("Code", ""))


@contextmanager
def aws_errors(permission: str, subject: str) -> Iterator[None]:
    """Only the code of AWS's reply is shown, since its text can quote a key or a token."""
    with well_formed(subject), _boto_errors(permission, subject):
        yield


@contextmanager
def _boto_errors(permission: str, subject: str) -> Iterator[None]:
    from botocore import exceptions as boto
    from botocore.parsers import ResponseParserError

    try:
        yield
    except boto.ClientError as error:
        raise _refusal(error, permission, subject) from error
    except boto.ProfileNotFound as error:
        raise GpuledgerError(f"{error}. See `aws configure list-profiles`.") from None
    except boto.ConfigParseError as error:
        raise GpuledgerError(f"{error.kwargs['path']} is not a valid AWS settings file.") from None
    except boto.InvalidRegionError:
        raise GpuledgerError(f"Cannot use {subject}. Give a region such as us-east-1.") from None
    except (boto.NoCredentialsError, boto.PartialCredentialsError):
        raise GpuledgerError(
            f"No AWS credentials were found for {subject}. Set `profile` or AWS_PROFILE, "
            f"or run under a role that has {permission}."
        ) from None
    except (boto.SSOError, boto.TokenRetrievalError, boto.CredentialRetrievalError):
        raise GpuledgerError(
            f"The AWS credentials for {subject} have expired or cannot be fetched. {_RENEW}"
        ) from None
    except boto.ParamValidationError:
        raise GpuledgerError(f"AWS takes no such name as {subject}. Check the settings.") from None
    except (
        boto.ConnectionError,
        boto.HTTPClientError,
        boto.IncompleteReadError,
        boto.FlexibleChecksumError,
        ResponseParserError,
    ) as error:
        raise TransientError(
            f"The connection for {subject} failed or broke off ({type(error).__name__}). "
            "Check the network and `endpoint_url`, then try again."
        ) from None


def _refusal(error: Any, permission: str, subject: str) -> GpuledgerError:
    code = error_code(error)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if error.operation_name.startswith("AssumeRole"):  # a profile assumes its role on first use
        permission = f"sts:{error.operation_name}"
    if code in _EXPIRED:
        return GpuledgerError(
            f"The AWS credentials for {permission} on {subject} have expired. {_RENEW}"
        )
    if code in _REJECTED:
        return GpuledgerError(
            f"AWS rejected the credentials for {permission} on {subject} ({code}). "
            "Check the profile, and that the region is enabled."
        )
    if code in _BUSY or status == 429 or status >= 500:
        return TransientError(f"AWS is busy ({code}) and did not give {subject}. Try again later.")
    if code in _DENIED or status == 403:
        return GpuledgerError(f"AWS denied access to {subject}. Grant {permission}.")
    return GpuledgerError(
        f"AWS answered {code} to {error.operation_name} for {subject}. Check the settings."
    )
