"""Google credentials and API calls, with error messages that say what to do."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from gpuledger.collectors.clients.failures import well_formed
from gpuledger.collectors.clients.http import (
    BUSY_STATUSES,
    BusyError,
    error_for_status,
    with_retries,
)
from gpuledger.models.errors import GpuledgerError

Result = TypeVar("Result")

TIMEOUT_SECONDS = 120.0
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
# BigQuery says that it is busy with a 400 or a 403 too, so the reason decides.
_BUSY_REASONS = {
    "backendError",
    "internalError",
    "jobBackendError",
    "jobInternalError",
    "jobRateLimitExceeded",
    "rateLimitExceeded",
}


def default_credentials() -> Any:
    import google.auth

    try:
        return google.auth.default(scopes=[_SCOPE])[0]
    except google.auth.exceptions.DefaultCredentialsError:
        raise GpuledgerError(f"No usable Google credentials were found. {_LOG_IN}") from None


def bearer_headers(credentials: Any, subject: str, permission: str) -> dict[str, str]:
    """Renews the token when it is about to expire."""
    from google.auth.transport.requests import Request

    if not credentials.valid:
        call_google(lambda: credentials.refresh(Request()), subject, permission)
    headers: dict[str, str] = {}
    credentials.apply(headers)
    return headers


def call_google(call: Callable[[], Result], subject: str, permission: str) -> Result:
    """Retries where Google asks for it. The clients' own retries would last up to 40 minutes."""
    import requests
    from google.api_core.exceptions import GoogleAPICallError, RetryError
    from google.auth import exceptions as auth

    def attempt() -> Result:
        try:
            return call()
        except auth.RefreshError as error:
            if error.retryable:
                raise BusyError("Google's sign-in is busy. Try again later.") from None
            raise _expired(subject) from None
        except GoogleAPICallError as error:
            raise _refusal(error, subject, permission) from None
        except (requests.RequestException, auth.TransportError, RetryError, TimeoutError) as error:
            raise BusyError(
                f"The connection for {subject} failed or broke off ({type(error).__name__}). "
                "Check the network and `endpoint_url`, then try again."
            ) from None

    with well_formed(subject):
        return with_retries(attempt)


def _expired(subject: str) -> GpuledgerError:
    return GpuledgerError(
        f"The Google credentials for {subject} have expired or were revoked. {_LOG_IN}"
    )


def _refusal(error: Any, subject: str, permission: str) -> GpuledgerError:
    status = int(error.code or 0)
    reasons = {each.get("reason") for each in error.errors if isinstance(each, dict)}
    if status == 401:
        return _expired(subject)
    if "bytesBilledLimitExceeded" in reasons:
        return GpuledgerError(
            f"Reading {subject} would scan more than `max_gib_scanned`, so BigQuery did not run "
            "the query and charges nothing for it. Raise the cap, or set a later `since`."
        )
    if reasons & _BUSY_REASONS or status in BUSY_STATUSES:
        retry_after = getattr(error.response, "headers", {}).get("Retry-After")
        return BusyError(
            f"Google is busy and did not give {subject}. Try again later.", retry_after
        )
    # The text starts with the request's address.
    detail = re.sub(r"^(GET|POST) \S+: ", "", error.message)
    refusal = error_for_status(f"For {subject}, Google", status, detail)
    return GpuledgerError(f"{refusal} It needs {permission}.") if status == 403 else refusal
