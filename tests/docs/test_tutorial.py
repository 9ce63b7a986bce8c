"""Follows docs/provider-tutorial.md: writes its files, installs the package, and runs its tests and its script."""

import re

import pytest

import support
from support.manual import blocks, page

STAGES = re.split(r"^## ", page("docs/provider-tutorial.md"), flags=re.MULTILINE)[1:]


@pytest.mark.parametrize("count", range(1, len(STAGES) + 1), ids=[stage.splitlines()[0] for stage in STAGES])
def test_a_stage_installs_passes_its_tests_and_prints_what_the_page_shows(count, tmp_path):
    project, site, so_far = tmp_path / "project", tmp_path / "site", "".join(STAGES[:count])
    for code in blocks(so_far, "python|toml"):
        path = project / re.match(r"# (\S+)\n", code)[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)

    def python(*arguments):
        # With -P, only the installed copy can be imported.
        return support.python("-P", *arguments, cwd=project, PYTHONPATH=str(site)).stdout

    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, ".")
    python("-m", "pytest")
    assert [line.rstrip() for line in python("show.py").splitlines()] == blocks(so_far, "text")[-1].splitlines()
