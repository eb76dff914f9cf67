"""Which routes take a message, and sending it through apprise."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from gpuledger.models.errors import GpuledgerError
from gpuledger.models.settings.alerts import VARIABLE, Alerts, Route, Rule
from gpuledger.pipelines.alerts.state import Message


def routes_of(settings: Alerts, message: Message) -> list[Route]:
    if message.user is None:
        return routes_for(settings, message.team, message.rule)
    return [route for route in settings.routes if route.reaches(message.user)]


def routes_for(settings: Alerts, team: str | None, rule: Rule | None) -> list[Route]:
    """With no rule, the routes for the team's digest."""
    willing = [
        route
        for route in settings.routes
        if not route.users
        and (not route.rules or rule in route.rules if rule else route.weekly_digest)
    ]
    named = [
        route
        for route in willing
        if any(fnmatchcase((team or "").lower(), pattern.lower()) for pattern in route.teams)
    ]
    # A route for all teams does not stop the fallback route from getting the message.
    if any("*" not in route.teams for route in named):
        return named
    return named + [route for route in willing if not route.teams]


def route_digest(route: Route) -> str:
    return hashlib.sha256(route.url.encode()).hexdigest()[:16]


def expanded_url(route: Route) -> str:
    """It may hold secrets, so it must never be shown or stored."""
    if unset := [name for name in VARIABLE.findall(route.url) if not os.environ.get(name)]:
        raise GpuledgerError(f"the environment variable {unset[0]} is not set")
    return VARIABLE.sub(lambda name: os.environ[name[1]], route.url)


def mail_addresses(route: Route) -> list[str]:
    """Whom a mail route is addressed to. Empty if it has any other service."""
    from apprise.plugins.email import NotifyEmail

    with _services(route) as (services, _):
        is_mail = len(services) == 1 and isinstance(services[0], NotifyEmail)
        return [address for _, address in services[0].targets] if is_mail else []


def send(
    route: Route, message: Message, files: Sequence[Path] = (), only_to: str | None = None
) -> None:
    """Raises an error whose text holds no part of the url. `only_to` is one of `mail_addresses`."""
    import apprise
    from apprise.attachment.file import AttachFile

    with _services(route) as (services, lines):
        if files and not all(service.attachment_support for service in services):
            raise GpuledgerError("its service takes no attachments")
        if only_to:
            services[0].targets = [each for each in services[0].targets if each[1] == only_to][:1]
        is_sent = services.notify(
            title=_without_mentions(message.title),
            body=_without_mentions(message.body),
            body_format=apprise.NotifyFormat.TEXT,
            notify_type="warning" if message.is_warning else "info",
            attach=[AttachFile(str(path)) for path in files] or None,
        )
    if not is_sent:
        status = re.search(r"error=(\d{3})\b", " ".join(lines))
        raise GpuledgerError(
            f"the service answered {status[1]}" if status else "the service did not take it"
        )


@contextmanager
def _services(route: Route) -> Iterator[tuple[Any, list[str]]]:
    """The route's apprise plugins, and what is logged while they are used."""
    import apprise

    url, asset = expanded_url(route), apprise.AppriseAsset(app_id="gpuledger")
    with _held_back_logs() as lines:
        try:
            services = apprise.Apprise(asset=asset)
            if not services.add(url):
                raise GpuledgerError("apprise does not understand its url")
            yield services, lines
        except GpuledgerError:
            raise
        except Exception as error:  # a plugin may raise anything, and its text may quote the url
            raise GpuledgerError(f"apprise failed with {type(error).__name__}") from None


def _without_mentions(text: str) -> str:
    """Stops a name from acting as a mention such as @channel, a link or an encoded mail header."""
    active = r"<(?=\S)|@(?=everyone|here|channel|all)|=(?=\?)"
    return re.sub(active, "\\g<0>\N{ZERO WIDTH SPACE}", text)


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


@contextmanager
def _held_back_logs() -> Iterator[list[str]]:
    """These libraries log full URLs, which hold tokens."""
    collector = _Collector()
    loggers = [logging.getLogger(name) for name in ("apprise", "urllib3")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [collector], False
    try:
        yield collector.lines
    finally:
        for logger, (handlers, propagate) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate
