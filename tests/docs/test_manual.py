"""The manual's examples run, and its links lead somewhere."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest

from opdock import _plugins
from support.manual import ROOT, blocks, page, prose, run_examples


def pages(*patterns):
    return sorted(path.relative_to(ROOT).as_posix() for pattern in patterns for path in ROOT.glob(pattern))


MANUAL = pages("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md")
RUN_ELSEWHERE = {
    "docs/opencl.md": "plugins/opencl/tests",
    "docs/provider-tutorial.md": "tests/docs",
    "docs/ray.md": "tests/ray",
    "docs/recording.md": "tests/toolkit",
    "docs/webnn.md": "plugins/webnn/tests",
}
"""The pages whose examples need more than opdock and the repository. Those of any other page are run here."""


@pytest.mark.parametrize("name", [name for name in MANUAL if blocks(page(name)) and name not in RUN_ELSEWHERE])
def test_a_pages_examples_run_from_the_root_of_the_repository(name, monkeypatch, caplog):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(_plugins, "installed", cache(_plugins.installed.__wrapped__))  # for its custom operators
    run_examples(name)
    assert not caplog.records


@pytest.mark.parametrize(("name", "folder"), RUN_ELSEWHERE.items())
def test_a_page_that_is_not_run_here_has_a_test_of_its_own(name, folder):
    others = [path for path in (ROOT / folder).glob("test_*.py") if not path.samefile(__file__)]
    mention = re.compile(rf'["/]{re.escape(name.removeprefix("docs/"))}"')
    assert any(mention.search(path.read_text("utf-8")) for path in others)


def anchors(text):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, name):
    parts = urlsplit(link)
    if parts.scheme:
        return True
    target = (ROOT / name).parent / unquote(parts.path) if parts.path else ROOT / name
    return target.exists() and (not parts.fragment or parts.fragment in anchors(page(target)))


@pytest.mark.parametrize("name", MANUAL + pages("plugins/*/README.md"))
def test_relative_links_and_their_anchors_resolve(name):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page(name))))
    assert [link for link in links if not leads_somewhere(link, name)] == []


@pytest.mark.parametrize("link", ["absent.md", "#absent", "limits.md#absent", "../docs/limits.md#Files"])
def test_a_broken_link_is_noticed(link):
    assert not leads_somewhere(link, "docs/resolution.md")
