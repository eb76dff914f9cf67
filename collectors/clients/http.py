"""HTTP for collectors: timeouts, retries, paging, and errors that quote no secret."""

import os
import re
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote, urlsplit

from gpuledger.collectors.parsing.documents import parse_json
from gpuledger.models.errors import GpuledgerError, TransientError

if TYPE_CHECKING:
    import requests

Result = TypeVar("Result")

TRIES = 4
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 120.0
CONNECT_SECONDS = 10.0
QUOTED_CHARACTERS = 300
BUSY_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})

sleep = time.sleep


class BusyError(TransientError):
    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.wait_seconds = _seconds_until(retry_after)


class ThrottledError(BusyError):
    """The server is well, but the caller has used up its quota for now."""


class RefusedError(GpuledgerError):
    """The server answered, and asking again the same way will not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def secret_from(variable: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not secret:
        raise GpuledgerError(
            f"the environment variable {variable} is empty or not set. Put the secret in it."
        )
    if not (secret.isascii() and secret.isprintable()):
        raise GpuledgerError(
            f"the environment variable {variable} holds a line break or another character "
            "that cannot be sent. Put only the secret in it."
        )
    return secret


def with_retries(call: Callable[[], Result], throttled_tries: int = TRIES) -> Result:
    """Calls again after a `BusyError`, unless the server asks for too long a wait."""
    import tenacity

    def wait_seconds(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        if isinstance(error, BusyError) and error.wait_seconds is not None:
            return error.wait_seconds
        return min(FIRST_WAIT_SECONDS * 2.0 ** (state.attempt_number - 1), LONGEST_WAIT_SECONDS / 2)

    def tries(state: tenacity.RetryCallState) -> int:
        error = state.outcome.exception() if state.outcome else None
        return throttled_tries if isinstance(error, ThrottledError) else TRIES

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(BusyError),
        wait=wait_seconds,
        stop=lambda state: (
            state.attempt_number >= tries(state) or wait_seconds(state) > LONGEST_WAIT_SECONDS
        ),
        sleep=sleep,
        reraise=True,
    )(call)


def paged(
    where: str, page_after: Callable[[str | None], tuple[Iterable[Result], str | None]]
) -> Iterator[Result]:
    """`page_after` takes a token, None at first, and gives a page's items and the next token."""
    token, seen = None, set()
    while True:
        items, token = page_after(token)
        if token in seen:
            raise TransientError(f"{where} gave the same page twice. Try again later.")
        yield from items
        if not token:
            return
        seen.add(token)


def error_for_status(
    where: str, status: int, detail: str, retry_after: str | None = None
) -> GpuledgerError:
    """`detail` is the server's own text, which must already be free of secrets."""
    printable = "".join(each if each.isprintable() else " " for each in detail)
    quoted = " ".join(printable.split())[:QUOTED_CHARACTERS].rstrip(".")
    message = f"{where} answered {status}{f': {quoted}' if quoted else ''}."
    if status in BUSY_STATUSES:
        kind = ThrottledError if status == 429 else BusyError
        return kind(f"{message} Try again later.", retry_after)
    if status in (401, 403):
        message += " Check the credentials and what they may read."
    return RefusedError(message, status)


@dataclass(frozen=True)
class Client:
    base_url: str
    token_env: str | None = None
    """The variable that holds a bearer token or, with `user`, that user's password."""
    user: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    ca_file: str | None = None
    timeout_seconds: float = 120.0
    throttled_tries: int = TRIES
    sign_get: Callable[[str], dict[str, str]] | None = None
    """Gives the headers that authenticate a GET of a URL, in place of a token."""

    def post_json(self, path: str, body: Any) -> Any:
        """Only for requests that change nothing, since a retry may send it twice."""
        return with_retries(lambda: self._post_json(path, body), self.throttled_tries)

    def get_bytes(self, path: str, params: Mapping[str, Any] | None = None) -> bytes:
        return with_retries(
            lambda: self._send("GET", path, params=params).content, self.throttled_tries
        )

    @cached_property
    def _session(self) -> "requests.Session":
        import requests

        return requests.Session()

    def _url(self, path: str) -> str:
        if re.match("https?://", path):
            return path
        return f"{self.base_url.rstrip('/')}/{path.lstrip('/')}" if path else self.base_url

    def _post_json(self, path: str, body: Any) -> Any:
        reply = self._send("POST", path, json=body)
        try:
            return parse_json(reply.content)
        except ValueError:
            where = public_url(reply.url)
            if reply.content.lstrip()[:1] in (b"{", b"["):
                raise BusyError(f"the reply of {where} was cut short. Try again later.") from None
            raise GpuledgerError(
                f"{where} did not answer in JSON. Check the address: it may be a login page."
            ) from None

    def _send(self, method: str, path: str, **arguments: Any) -> "requests.Response":
        import requests

        url = self._url(path)
        # A full URL comes from a reply, and the token must only go to the configured server.
        try:
            where = public_url(url)
        except ValueError:
            raise GpuledgerError(f"{public_url(self.base_url)} gave a malformed address.") from None
        is_ours = urlsplit(url)[:2] == urlsplit(self.base_url)[:2]
        token = secret_from(self.token_env) if self.token_env and is_ours else None
        credentials = self._credentials(token) if token else {}
        signer = self.sign_get if is_ours else None

        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if signer:
                # A signature covers the URL as sent, and AWS does not read + as a space.
                request.url = str(request.url).replace("+", "%20")
                credentials.update(signer(request.url))
            request.headers.update(credentials)
            return request

        try:
            reply = self._session.request(
                method,
                url,
                headers=self.headers,
                auth=sign if token or signer else None,
                timeout=(min(CONNECT_SECONDS, self.timeout_seconds), self.timeout_seconds),
                verify=self.ca_file or True,
                **arguments,
            )
        except (requests.RequestException, ValueError) as error:  # a redirect may be malformed
            raise _transport_error(where, error) from None
        quota_reset = reply.headers.get("RateLimit-Reset")
        if reply.status_code >= 300:
            parts = urlsplit(url)
            secrets = [each.split()[-1] for each in credentials.values()]
            secrets += [token or "", unquote(parts.password or ""), parts.query]
            detail = reply.text
            for secret in filter(None, secrets):
                detail = detail.replace(secret, "...")
            wait = reply.headers.get(
                "Retry-After", quota_reset if reply.status_code == 429 else None
            )
            raise error_for_status(where, reply.status_code, detail, wait)
        if re.fullmatch(r"0(\.0*)?", reply.headers.get("RateLimit-Remaining", "")):
            sleep(min(_seconds_until(quota_reset) or 0, LONGEST_WAIT_SECONDS))
        return reply

    def _credentials(self, token: str) -> dict[str, str]:
        if self.user:
            return {"Authorization": f"Basic {b64encode(f'{self.user}:{token}'.encode()).decode()}"}
        return {"Authorization": f"Bearer {token}"}


def public_url(url: str) -> str:
    """Without the user, password and query, any of which may be secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _transport_error(where: str, error: Exception) -> GpuledgerError:
    """The library's own text quotes the whole address, so it is left out."""
    from requests import exceptions

    if isinstance(error, exceptions.SSLError):
        return GpuledgerError(f"the TLS connection to {where} failed. Check its certificate.")
    if isinstance(error, exceptions.Timeout):
        return BusyError(f"{where} did not answer in time. Try again later.")
    if isinstance(error, exceptions.ChunkedEncodingError | exceptions.ContentDecodingError):
        return BusyError(f"the reply of {where} was cut short. Try again later.")
    if isinstance(error, exceptions.ConnectionError):
        return BusyError(f"cannot reach {where}. Check the address, and that the server is up.")
    return GpuledgerError(f"cannot ask {where} ({type(error).__name__}). Check the address.")


def _seconds_until(retry_after: str | None) -> float | None:
    if not retry_after:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        moment = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return max(0.0, (moment - datetime.now(UTC)).total_seconds())
