"""The manual's `sh` blocks are run, and its `bash` blocks by the slow tests.

Its `console` blocks need hardware, a daemon or data that is not shipped, so their commands are only parsed.
"""

import re
import shlex
import shutil
import sys
from functools import cache
from itertools import chain, count, pairwise
from urllib.parse import unquote, urlsplit

import pytest
import soundfile
from markdown_it import MarkdownIt

from support.harness import ROOT, run_tragus
from support.heads import make_fibonacci_grid, write_sofa
from support.sounds import DATA_DIRECTORY, RATE, TINY_RECIPE, read_dry_speech, render_recording, spatialize_source
from tragus._support.schema import read_toml
from tragus.cli.parser import parse_arguments
from tragus.demo import RECORDING
from tragus.service.config import Config
from tragus_training.data.recipe import read_recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MARKDOWN = MarkdownIt().enable("table")


def find_blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def extract_commands(block):
    lines = re.findall(r"^(?:\w+=\w+ )?tragus (.*?)(?: </dev/null| [|>] .*)?$", block, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def shorten_training(command):
    return [*command, "--effort", "0.05"] if command[0] == "fit" else command


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """A working directory with the files that the manual's examples assume."""
    monkeypatch.chdir(tmp_path)
    soundfile.write("meeting.wav", *soundfile.read(RECORDING))
    write_sofa(tmp_path / "head.sofa", make_fibonacci_grid(200))
    (tmp_path / "recipe.toml").write_text(TINY_RECIPE)
    shutil.copytree(DATA_DIRECTORY, "DIR")
    (tmp_path / "takes").mkdir()
    for angle in range(-90, 91, 30):
        soundfile.write(
            f"takes/{angle}.wav",
            render_recording(*(spatialize_source(read_dry_speech(index), angle) for index in range(3))),
            RATE,
        )
    with (tmp_path / "empty").open("w+") as empty_file:
        monkeypatch.setattr(sys, "stdin", empty_file)
        yield


@pytest.mark.parametrize("block", find_blocks("sh"), ids=lambda block: " ".join(extract_commands(block)[0][:2]))
def test_sh_blocks_succeed(block, run_cli, example_directory):
    assert [run_cli(*shorten_training(command))[0] for command in extract_commands(block)] == [0] * block.count("\n")


@pytest.mark.slow
@pytest.mark.parametrize("block", find_blocks("bash"), ids=lambda block: " ".join(extract_commands(block)[0][:2]))
def test_bash_blocks_succeed(block, example_directory):
    for command in extract_commands(block):
        result = run_tragus(*shorten_training(command), *["--margin-deg", 3] * (command[0] == "convert"))
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("command", extract_commands("".join(find_blocks("console"))), ids=" ".join)
def test_console_commands_parse(command):
    assert parse_arguments(command).command


@pytest.mark.parametrize("block", [block for block in find_blocks("python") if "import Localizer" in block])
def test_python_blocks_print_estimates(block, capsys):
    exec(block, {})
    assert capsys.readouterr().out.count("\n") > 50


def test_config_and_recipe_examples_load(tmp_path):
    path = tmp_path / "example.toml"
    configs = []
    for block in find_blocks("toml", [ROOT / "docs/configuration.md"]):
        path.write_text(block)
        configs.append(read_toml(path, Config))
    assert configs[0].osc.directions == 73
    assert len(configs[1].mics_mm) == 4
    path.write_text(find_blocks("toml", [ROOT / "docs/training.md"])[0])
    assert read_recipe(str(path)).schedule.start_from == "head"


@cache
def list_anchors(page):
    """List the anchors that GitHub generates for the headings of `page`."""
    tokens = MARKDOWN.parse(page.read_text())
    anchors = []
    for opening, content in pairwise(tokens):
        if opening.type == "heading_open":
            title = "".join(child.content for child in content.children if child.type in ("text", "code_inline"))
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            candidates = chain([slug], (f"{slug}-{number}" for number in count(1)))
            anchors.append(next(candidate for candidate in candidates if candidate not in anchors))
    return anchors


def is_link_valid(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if url.fragment and target.suffix == ".md":
        return target.exists() and unquote(url.fragment) in list_anchors(target)
    return target.exists()


def find_broken_links(page):
    inline_tokens = [child for token in MARKDOWN.parse(page.read_text()) for child in token.children or ()]
    links = [token.attrGet("href") or token.attrGet("src") for token in inline_tokens]
    return [link for link in links if link and not is_link_valid(page, link)]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_finds_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# The `run` command's 3-D mode\n# Limits\n# Limits\n```sh\n# comment\n```\n")
    valid = ["#top", "other.md", "other.md#the-run-commands-3-d-mode", "other.md#limits-1", "https://example.org/#a"]
    broken = ["#limits", "missing.md", "missing.md#top", "other.md#top", "other.md#comment", "other.md#limits-2"]
    (tmp_path / "page.md").write_text("# Top\n" + " ".join(f"[two\nlines]({link})" for link in valid + broken))
    assert find_broken_links(tmp_path / "page.md") == broken
