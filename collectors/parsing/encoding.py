"""Finds which of the documented encodings some bytes are in."""

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def encoding_of(sample: bytes) -> str:
    """Bytes that fit none of them are damaged text or no text, and are read as UTF-8."""
    from charset_normalizer import from_bytes

    match = from_bytes(
        sample + b"\0" * (len(sample) % 2),  # a sample may end inside a UTF-16 character
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
        # Ask only whether the bytes decode. The library's test for text that looks like prose
        # takes some UTF-8 tables for Windows-1252, and rejects logs with colour codes.
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
    ).best()
    return match.encoding if match else "utf_8"
