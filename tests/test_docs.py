"""The manual's commands run or at least parse, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
import typer.main

from rainmap.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(p for folder in ("docs", "stations", "pipelines") for p in (ROOT / folder).glob("*.*")),
]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
COMMANDS = typer.main.get_command(app).commands


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def command_lines(page):
    """What follows `rainmap` in code spans, in shell blocks, and in the lines of other files."""
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    prose = FENCE.sub("", text)
    code = [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", prose)]
    code += [block for language, block in FENCE.findall(text) if language not in ("python", "text")]
    code += [] if page.suffix == ".md" else [text]
    start = r"(?:^[ #$]*|bin/|&& |: +)"
    return re.findall(start + r"rainmap +([a-z-][^\n|&>#`]*)", "\n".join(code), re.M)


def unknown_words(line):
    name, *words = shlex.split(line)
    if name not in COMMANDS:
        return {name} - {"--help", "--version"}
    known = {flag for option in COMMANDS[name].params for flag in option.opts + option.secondary_opts}
    return {word.split("=")[0] for word in words if word.startswith("--")} - known - {"--help"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_tutorial_gives_swmm_the_simulated_rain(cli, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = FENCE.findall((ROOT / "docs/tutorial.md").read_text(encoding="utf-8"))
    for line in "".join(block for _, block in blocks).splitlines():
        program, *words = shlex.split(line)
        if program == "rainmap":
            cli(*words)
        else:
            assert [program, words[0]] == ["python", "-c"]
            exec(words[1], {})
    report = (tmp_path / "model/town-rainmap.rpt").read_text()
    reported_mm = float(re.search(r"Total Precipitation \.+ +\S+ +(\S+)", report)[1])
    exported, true = (
        json.loads((tmp_path / name).read_text())
        for name in ("model/swmm-export.json", "truth/csv-export.json")
    )
    assert reported_mm == pytest.approx(exported["depth_mm"], abs=0.01)
    assert reported_mm == pytest.approx(true["depth_mm"], rel=0.1)
    assert all((tmp_path / name).exists() for name in ("series.png", "grid.png", "report/index.html"))


@pytest.fixture(scope="module")
def example_ratios():
    totals = runpy.run_path(str(ROOT / "examples/map_a_storm.py"))["totals"]
    return totals["estimated mm"] / totals["simulated truth mm"]


def test_the_python_example_runs(example_ratios):
    assert example_ratios.median() == pytest.approx(1, abs=0.2)


def test_no_station_of_the_python_example_is_far_off(example_ratios):
    assert example_ratios.dropna().between(0.5, 2).all()


@each(PAGES)
def test_commands_and_options_exist(page):
    assert {line: words for line in command_lines(page) if (words := unknown_words(line))} == {}


def test_a_wrong_command_or_option_would_be_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Run `rainmap gird`.\n```sh\ncd x && .venv/bin/rainmap grid --res 1km \\\n --fast\n```\n")
    assert [unknown_words(line) for line in command_lines(page)] == [{"gird"}, {"--fast"}]


@each([page for page in PAGES if page.suffix == ".md"])
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCE.sub("", page.read_text(encoding="utf-8"))):
        name, _, anchor = unquote(link).partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
