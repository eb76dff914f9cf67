"""Keeps individuals out of the finance copy.

It prints no user, job, experiment or file name, and of runs and machines only ids that a program
made. `Names` is the net under that, for the free text that it does print, such as an override's
reason.
"""

import re
from collections.abc import Callable

from gpuledger.models.database import Connection

Withhold = Callable[[str], str]

_WORD = re.compile(r"\w+(?:[-.@+]\w+)*")
_PIECE = re.compile(r"[-_.@+]")
_MADE_BY_A_PROGRAM = re.compile(r"(?:i|ip|run|job|gpu|node|dgx|[a-z])?[-_]?\d[-+_.\da-f]*")
_WITHHELD = "[name]"


def is_impersonal(run_or_machine: str) -> bool:
    return bool(_MADE_BY_A_PROGRAM.fullmatch(run_or_machine))


class Names:
    def __init__(self, connection: Connection) -> None:
        # A team that bears its user's name is printed all the same, since it is what is charged.
        found = connection.execute(
            """
            select distinct lower("user") from runs where length("user") > 2
            except select lower(team) from ledger
            """
        ).fetchall()
        self._users = {user for (user,) in found}

    def withhold(self, text: str) -> str:
        return _WORD.sub(self._word, text)

    def _word(self, match: re.Match[str]) -> str:
        word = match[0].lower()
        is_name = word in self._users or not self._users.isdisjoint(_PIECE.split(word))
        return _WITHHELD if is_name else match[0]
