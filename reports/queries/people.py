"""The names that the finance copy must not print."""

from gpuledger.models.database import Connection


def read_user_names(warehouse: Connection) -> set[str]:
    """In lower case. A user whose name is also a team's is left out: teams must be printed."""
    rows = warehouse.execute(
        """
        select distinct lower("user") from runs where length("user") > 2
        except select lower(team) from ledger
        """
    ).fetchall()
    return {user for (user,) in rows}
