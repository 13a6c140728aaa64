"""The pages of the manual whose code needs PyTorch. tests/python/test_docs.py has the rest."""

import pytest

from manual import PAGES, needs_torch, run_page
from manual_files import write_files


@pytest.mark.parametrize("page", list(filter(needs_torch, PAGES)), ids=lambda page: page.name)
def test_the_code_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch):
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    run_page(page, {})
