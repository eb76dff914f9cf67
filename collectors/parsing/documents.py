"""JSON and YAML from outside, parsed so that what comes out can be walked and stored."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from gpuledger.collectors.parsing.encoding import encoding_of
from gpuledger.models.errors import GpuledgerError

MAX_YAML_DEPTH = 100
MAX_YAML_ALIASED_VALUES = 100_000

_NOT_SPACE = re.compile(r"\S")
_SURROGATE_START = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPES = re.compile(r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)")


def parse_json(content: str | bytes) -> Any:
    """Whatever is wrong with it raises ValueError."""
    if isinstance(content, bytes):
        content = content.decode(encoding_of(content), "replace").removeprefix("\ufeff")
    try:
        return json.loads(storable_json(content))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def json_documents(
    text: str, where: object, parse_float: Callable[[str], Any] = float
) -> Iterator[Any]:
    """A shell loop that appends to one file leaves several documents in it."""
    text, decoder, position = storable_json(text), json.JSONDecoder(parse_float=parse_float), 0
    while start := _NOT_SPACE.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            place = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise GpuledgerError(
                f"{where} is cut short or is not JSON{place}. Save it again."
            ) from None
        yield document


def storable_json(text: str) -> str:
    """A name that was cut inside an emoji has half a surrogate pair, which UTF-8 cannot hold."""
    if not _SURROGATE_START.search(text):
        return text
    return _ESCAPES.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)


def yaml_documents(text: str, where: object) -> list[Any]:
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_size(yaml.parse(text, loader), where)
        return list(yaml.load_all(text, loader))
    # A tag such as `!!bool` on the wrong text raises whatever its conversion does.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        # YAML's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise GpuledgerError(f"{where} is not YAML{place}.") from None


def _check_size(events: Iterator[Any], where: object) -> None:
    """Deep nesting overflows the C loader's stack, and aliases can repeat a value without end."""
    import yaml

    open_values: list[tuple[str | None, int]] = []
    size_by_anchor: dict[str | None, int] = {}
    aliased = 0
    for written, event in enumerate(events):
        if isinstance(event, yaml.CollectionStartEvent):
            open_values.append((event.anchor, written + aliased))
            size_by_anchor[event.anchor] = MAX_YAML_ALIASED_VALUES + 1  # it may not hold itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_values.pop()
            size_by_anchor[anchor] = written + aliased - before
        elif isinstance(event, yaml.AliasEvent):
            aliased += size_by_anchor.get(event.anchor, 1)
        if len(open_values) > MAX_YAML_DEPTH or aliased > MAX_YAML_ALIASED_VALUES:
            raise GpuledgerError(
                f"{where}, line {event.start_mark.line + 1}: it is nested more than "
                f"{MAX_YAML_DEPTH} deep, or its aliases repeat more than "
                f"{MAX_YAML_ALIASED_VALUES:,} values."
            )
