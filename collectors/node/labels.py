"""Which labels are kept: a bounded number of short ones that do not look like secrets."""

from __future__ import annotations

import re
from collections.abc import Iterable

MAX_LABELS = 64
MAX_KEY_LENGTH = 128
MAX_VALUE_LENGTH = 128

_WORD_EDGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_SECRET_KEY = re.compile(
    r"secret|passw|passphrase|credential|(api|access|private|license|ssh) ?key|apitoken"
    r"|\b(token|pwd|pass|auth|authorization|bearer|cookie|dsn|webhook|signature)\b|^key$"
)
_SECRET_VALUE = re.compile(
    r"-----BEGIN|(?i:bearer )|://[^/\s]*@|(?i:(token|secret|passw\w*|sig\w*|key)[=:]\S)"
    r"|hooks\.slack\.com|\beyJ[\w-]{10}|\b(AKIA|ASIA)[A-Z0-9]{16}|\bAIza[\w-]{30}"
    r"|\b(hf_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|sk[-_]|wandb_v1_|dapi)[\w-]*[A-Za-z0-9]{16}"
    # Long and random: hexadecimal, or letters of both cases with digits.
    r"|[0-9a-fA-F]{32}|(?=[A-Za-z0-9+/]*[a-z])(?=[A-Za-z0-9+/]*[A-Z])(?=[A-Za-z0-9+/]*[0-9])"
    r"[A-Za-z0-9+]{24}|(?<![\w/])(?=\S*[a-z])(?=\S*[A-Z])[A-Za-z0-9+/]{40}(?![\w/])"
)
_UNSTORABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def kept_labels(pairs: Iterable[tuple[object, object]]) -> list[str]:
    """As key=value, in the order given. A label that is too long is left out, never cut short."""
    kept: dict[str, str] = {}
    for given_key, given_value in pairs:
        if len(kept) == MAX_LABELS:
            break
        if not isinstance(given_value, (str, int, float)):
            continue
        key, value = str(given_key).strip(), str(given_value).strip()
        if (
            0 < len(key) <= MAX_KEY_LENGTH
            and 0 < len(value) <= MAX_VALUE_LENGTH
            and "=" not in key
            and not _UNSTORABLE.search(key + value)
            and not _SECRET_KEY.search(_WORD_EDGE.sub(" ", key).lower())
            and not _SECRET_VALUE.search(value)
        ):
            kept.setdefault(key, value.lower() if isinstance(given_value, bool) else value)
    return [f"{key}={value}" for key, value in kept.items()]


def labels_text(pairs: Iterable[tuple[object, object]]) -> str | None:
    """As `attempt_records.labels` holds them."""
    return "\n".join(kept_labels(pairs)) or None
