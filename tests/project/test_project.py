"""The import rules, the docs and the packaging, which decay unless they are tested."""

import ast
import os
import re
import shutil
import subprocess
import sys
from itertools import takewhile

import pytest
import typer

from gpuledger.models.settings import Settings, load_settings
from gpuledger.models.settings.thresholds import Thresholds
from gpuledger.pipelines.cli import app
from gpuledger.pipelines.demo.exports import write_exports
from gpuledger.pipelines.demo.story import tell_story
from gpuledger.reports.data_dictionary import data_dictionary
from support.manual import PAGES, ROOT, commands_in, run_gpuledger

MAY_IMPORT = {
    "models": set(),
    "collectors": {"models"},
    "reports": {"models"},
    "pipelines": {"models", "collectors", "reports"},
}


def blocks(language, *pages):
    return [
        block
        for page in pages or PAGES.values()
        for block in re.findall(f"```{language}\n(.*?)```", page, re.S)
    ]


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_below_it(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
    siblings = {name.split(".")[1] for name in imported if name.startswith("gpuledger.")}
    assert siblings - {package} == MAY_IMPORT[package]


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


def test_a_wheel_holds_all_that_the_main_job_needs(scenario, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in MAY_IMPORT:
        shutil.copytree(ROOT / package, source / package)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", site, source], check=True
    )
    assert {path.name for path in site.iterdir() if "." not in path.name} == {"bin", "gpuledger"}
    for package in MAY_IMPORT:
        wanted = {
            path.relative_to(ROOT)
            for path in (ROOT / package).rglob("*.*")
            if path.suffix != ".pyc"
        }
        assert [path for path in wanted if not (site / "gpuledger" / path).exists()] == []
    scenario.machine(hours=1)
    scenario.samples(0, 60, 0)
    scenario.write_rows()
    # -S keeps the editable install's import hook out, so only the wheel's files can be found.
    libraries = os.pathsep.join(
        [str(site), *(path for path in sys.path if "site-packages" in path)]
    )
    output = subprocess.check_output(
        [sys.executable, "-S", site / "bin" / "gpuledger", "analyze", scenario.folder],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": libraries},
        text=True,
    )
    assert "GPUs cost $60.00" in output
