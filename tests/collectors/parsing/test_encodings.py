"""Text comes out the same in each documented encoding, wherever the reads happen to end."""

import pytest

from gpuledger.collectors.parsing.text import decode_chunks, decode_head

NAMES = ["Équipe", "Müller 5 €", "Zoë’s “run”", "São João", "µs °C ½", "研究", "Иван", "🚀😀"]  # noqa: RUF001
SHAPES = {
    "short table": "host,team\na,{}\n",
    "long table": "resource_id,cost,team\n" + "007,1234.5,{0}\n" * 40,
    "no last line end": "host,team\na,{}",
    "coloured log": "\x1b[32mINFO\x1b[0m {0} step 5/10\n" * 30,
    "one-line JSON": '{{"a":{{"b":["{}",1,2]}},"c":"aGVsbG8gd29ybGQ="}}',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("shape", SHAPES)
def test_text_survives_any_read_size(shape, encoding):
    for name in NAMES[:5] if encoding == "cp1252" else NAMES:
        text = SHAPES[shape].format(name)
        content = text.replace("\n", "\r\n").encode(encoding)
        for size in (7, 64, 10_000):
            chunks = (content[start : start + size] for start in range(0, len(content), size))
            assert "".join(decode_chunks(chunks)) == text


def test_a_head_that_ends_inside_a_character_is_still_utf8():
    assert decode_head("Équipe\nÉquipe €".encode()[:-1]) == "Équipe\nÉquipe \ufffd"


def test_a_log_with_a_damaged_character_keeps_the_rest():
    log = "5%|▏".encode() + b"\xe2\x96\n\0\0\0CUDA out of memory\n"
    assert decode_head(log) == "5%|▏\ufffd\nCUDA out of memory\n"
