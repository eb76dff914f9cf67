"""The docs are complete, and their commands, settings, queries and links work."""

import re
from itertools import takewhile

import typer

from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.settings.thresholds import Thresholds
from gpuledger.pipelines.cli import app
from gpuledger.pipelines.demo.exports import write_exports
from gpuledger.pipelines.demo.story import tell_story
from gpuledger.reports.data_dictionary import data_dictionary
from support.manual import PAGES, ROOT, commands_in, run_gpuledger


def blocks(language, *pages):
    return [
        block
        for page in pages or PAGES.values()
        for block in re.findall(f"```{language}\n(.*?)```", page, re.S)
    ]


def test_the_data_dictionary_is_current():
    assert PAGES[ROOT / "docs/data-dictionary.md"] == data_dictionary() + "\n", "run `make docs`"


def test_every_command_flag_and_setting_is_documented():
    commands = typer.main.get_command(app).commands
    flags = {
        flag
        for command in commands.values()
        for each in command.params
        for flag in each.opts
        if "--" in flag
    }
    page = "\n".join(PAGES.values())
    assert [name for name in [*commands, *flags] if f"`{name}" not in page] == []
    assert [name for name in Settings.model_fields if name not in page] == []
    for name, field in Thresholds.model_fields.items():
        assert f"| `{name}` | {field.default} |" in page


def test_every_command_line_in_the_docs_has_a_real_command_and_real_flags(capsys):
    lines = [words for page in PAGES.values() for words in commands_in(page)]
    flags = {}
    for command in {words[0] for words in lines}:
        assert run_gpuledger(command, "--help") == 0, command
        flags[command] = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
    unknown = [
        (command, word)
        for command, *words in lines
        for word in takewhile(lambda word: word != "--", words)
        if word.startswith("--") and word.partition("=")[0] not in flags[command]
    ]
    assert unknown == []
    assert ["report", "--month", "2026-03"] in lines


def test_links_between_pages_lead_somewhere():
    links = [
        path.parent / link
        for path, page in PAGES.items()
        for link in re.findall(r"\]\((?!http)([^)#]+)", page)
    ]
    assert len(links) > 5
    assert [link for link in links if not link.exists()] == []


def test_the_documented_settings_and_queries_run(scenario):
    write_exports(tell_story(1, days=2), scenario.folder, 300)
    for block in blocks("toml"):
        scenario.settings(block)
        assert load_settings(scenario.home.settings_file) != Settings(), block
    scenario.settings("\n".join(blocks("toml", PAGES[ROOT / "docs/finance.md"])))
    scenario.analyze()
    assert len(blocks("sql")) > 3
    assert [query for query in blocks("sql") if not scenario.rows(query)] == []
