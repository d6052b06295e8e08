import shutil
from pathlib import Path

import pytest


@pytest.fixture
def daemon(daemon):
    shutil.copy(Path(__file__).with_name("memory_callables.py"), daemon.folder / "jobs.py")
    return daemon
