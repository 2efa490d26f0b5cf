import json

import pytest

from invar._utils.folders import LOCK, sole_writer
from tests.helpers import TINY, cli_refuses, run_cli


@pytest.mark.slow
def test_it_resumes_after_an_early_kill_and_has_one_writer(tmp_path):
    flags = "quickstart", "--config", TINY, "--render.workers", 1, "--out", tmp_path
    (tmp_path / "corpus").mkdir()  # A kill before the manifest leaves this.
    with sole_writer(tmp_path / LOCK, tmp_path):
        assert "Another invar process" in cli_refuses(*flags)
    run_cli(*flags)
    result = json.loads((tmp_path / "report.json").read_text())
    page = (tmp_path / "report.html").read_text().partition("<body>")[2]
    opening = ["</h1>", result["encoder"], result["backbone"]["encoder"], "<img", "Errors removed"]
    assert sorted(opening, key=page.index) == opening
