"""Keeps individuals out of the finance copy.

That copy prints no user, job or file name, no experiment but one whose output is counted, and names
runs and machines only by generated ids. `Names` also removes user names from free text,
such as an override's reason.
"""

import re
from collections.abc import Callable

Withhold = Callable[[str], str]

_WORD = re.compile(r"\w+(?:[-.@+]\w+)*")
_PIECE = re.compile(r"[-_.@+]")
_GENERATED_ID = re.compile(r"(?:i|ip|run|job|gpu|node|dgx|[a-z])?[-_]?\d[-+_.\da-f]*")
_WITHHELD = "[name]"


def is_impersonal(run_or_machine: str) -> bool:
    return bool(_GENERATED_ID.fullmatch(run_or_machine))


class Names:
    def __init__(self, users: set[str]) -> None:
        self._users = users

    def withhold(self, text: str) -> str:
        return _WORD.sub(self._word, text)

    def _word(self, match: re.Match[str]) -> str:
        word = match[0].lower()
        is_name = word in self._users or not self._users.isdisjoint(_PIECE.split(word))
        return _WITHHELD if is_name else match[0]
