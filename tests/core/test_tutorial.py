"""Follows docs/provider-tutorial.md: writes its files, installs the package, and runs its tests and its script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/provider-tutorial.md"
STAGES = re.split(r"^## ", PAGE.read_text(), flags=re.MULTILINE)[1:]


def blocks(text, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("count", range(1, len(STAGES) + 1), ids=[stage.splitlines()[0] for stage in STAGES])
def test_a_stage_installs_passes_its_tests_and_prints_what_the_page_shows(count, tmp_path):
    project, site, so_far = tmp_path / "project", tmp_path / "site", "".join(STAGES[:count])
    for code in blocks(so_far, "python|toml"):
        path = project / re.match(r"# (\S+)\n", code)[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        command = [sys.executable, "-P", *arguments]  # so that only the installed copy can be imported
        done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, ".")
    python("-m", "pytest")
    assert [line.rstrip() for line in python("show.py").splitlines()] == blocks(so_far, "text")[-1].splitlines()
