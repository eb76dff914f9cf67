"""Wordings of progress and failure that the built-in patterns lack."""

import re
from typing import Literal, Self

from pydantic import model_validator

from gpuledger.models.settings.base import Name, Section

_GROUPS = {
    "step": ("step", "total"),
    "epoch": ("epoch", "total"),
    "loss": ("loss",),
    "save": ("step", "epoch"),
    "resume": ("step", "epoch"),
}


class LogPattern(Section):
    kind: Literal[
        "step",
        "epoch",
        "loss",
        "save",
        "failed_save",
        "resume",
        "afresh",
        "finished",
        "interrupted",
        "gpu_oom",
        "host_oom",
    ]
    regex: Name

    @model_validator(mode="after")
    def _has_its_groups(self) -> Self:
        try:
            groups = set(re.compile(self.regex).groupindex)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"`regex` is no regular expression: {error}") from None
        known = _GROUPS.get(self.kind, ())
        if self.kind in known and self.kind not in groups:
            raise ValueError(f"`regex` needs a group (?P<{self.kind}>...) around the number")
        if unknown := sorted(groups - set(known)):
            allowed = " and ".join(known) or "none"
            raise ValueError(
                f"`regex` has a group `{unknown[0]}`. For this kind there are {allowed}"
            )
        return self
