import os
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from rainmap.cli.app import app

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Other people's recordings and gauge records, which lie outside the repository."""
    folder = Path(os.environ.get("RAINMAP_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"No test data in {folder}; set RAINMAP_DATA.")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RAINMAP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in an empty folder, and check its exit status. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
