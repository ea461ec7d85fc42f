"""The manual stays true to the code."""

import asyncio
import re
import runpy
import sys
import tomllib
from pathlib import Path

import pytest

from handoff_gateway.config import parse_config
from tests.support.secrets import GITHUB_MARKER

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


async def test_the_readmes_program_runs(start_gateway):
    gateway = await start_gateway(server={"open": True})
    program = blocks("README.md", "python")[0].replace("http://127.0.0.1:8765", gateway.url)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    assert output.decode() == f"Log in with {GITHUB_MARKER} and deploy.\n {{'words': 3000}}\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize(
    "page", ["docs/delegation.md", "docs/configuration.md", "docs/vault.md", "docs/findings.md"]
)
def test_config_examples_load(page):
    assert [parse_config(tomllib.loads(block)) for block in blocks(page, "toml")]


def test_generated_tables_are_current():
    script = runpy.run_path(str(ROOT / "docs" / "tables.py"))
    for page, text in script["current_pages"]():
        assert page.read_text() == text, "run python docs/tables.py"
