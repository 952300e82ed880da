import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


def unavailable(reason):
    """Skip for a user, but fail in CI, where a skipped test would be a silent gap."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def paper():
    folder = Path(os.environ.get("WEBER_PAPER_REPO", ROOT.parent / "shared" / "paper-data"))
    if not (folder / "stimuli").is_dir():
        unavailable("set WEBER_PAPER_REPO to a clone of github.com/synthiumjp/weber")
    return folder


@pytest.fixture(scope="session")
def published(paper):
    return lambda name: json.loads((paper / name).read_text("utf-8"))
