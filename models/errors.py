"""The errors that are shown as a message, with no traceback."""


class GpuledgerError(Exception):
    """Something that the user can put right. The text names the place, cause and remedy."""


class CheckFailedError(GpuledgerError):
    """A build broke one of the ledger's invariants and was not published."""


class TransientError(GpuledgerError):
    """A source was busy or out of reach. Trying again later may work."""
