"""The README and the pages under docs/, and what is needed to follow them."""

import json
import re
import shlex
import sys
from itertools import groupby
from pathlib import Path
from unittest import mock

from gpuledger.pipelines import cli

ROOT = Path(__file__).resolve().parents[2]
PAGES = {
    path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def commands_in(page):
    """The arguments of each `gpuledger` command, in shell blocks and in backticks, in order."""
    for block, inline in re.findall(r"```sh\n(.*?)```|`(gpuledger [^`]+)`", page, re.S):
        inline = inline.replace("\n", " ")
        script = re.sub(r"(?m)(^|\s)#.*", "", block or inline).replace("\\\n", " ")
        lexer = shlex.shlex(script.replace("\n", "\n "), posix=True, punctuation_chars="&;|\n")
        lexer.whitespace, lexer.whitespace_split = " ", True
        for _, (program, *arguments) in groupby(lexer, lambda word: not word.strip("&;|\n")):
            if program == "gpuledger":
                yield arguments


def kubeconfig(url, token="made-up"):
    return json.dumps(
        {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": url}}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
    )


def run_gpuledger(*arguments):
    """As the program does. Returns its error message or exit status, which is 0 for success."""
    with mock.patch.object(sys, "argv", ["gpuledger", *map(str, arguments)]):
        try:
            cli.main()
        except SystemExit as leaving:
            return leaving.code or 0
    return 0
