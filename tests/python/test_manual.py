"""The manual against the binaries. tests/peers/test_docs.py runs its examples on real models."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import pytest
import troupe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = [
    *(f"troupe {name}" for name in ["run", "check", "plan", "bench", "export", "shard"]),
    *(f"troupe-trace {name}" for name in ["show", "stats", "view", "export", "replay", "diff"]),
    "troupe-serve",
]
OTHER_PROGRAMS_FLAGS = {"--task", "--full", "--install", "--prefix", "--model-control-mode"}


def output(command: str) -> str:
    binary, *arguments = command.split()
    return subprocess.check_output([ROOT / "build" / "bin" / binary, *arguments], text=True)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page: Path) -> None:
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_leads_to_every_page() -> None:
    assert [page for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_manual_and_the_help_have_the_same_flags() -> None:
    def flags(text: str) -> set[str]:
        return set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text))

    helped = flags("".join(output(f"{command} --help") for command in COMMANDS))
    manual = "".join(page.read_text() for page in PAGES)
    written = flags(re.sub(r"\./dev bench[^`\n]*", "", manual)) - OTHER_PROGRAMS_FLAGS
    assert written == helped - {"--input", "--output", "--model"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_an_example_and_a_version(command: str) -> None:
    assert f"Example:\n  {command} " in output(f"{command} --help")
    binary = command.split()[0]
    assert output(f"{binary} --version") == f"{binary} {troupe.__version__}\n"


def test_the_version_is_the_same_for_pip() -> None:
    assert f'version = "{troupe.__version__}"' in (ROOT / "pyproject.toml").read_text()
