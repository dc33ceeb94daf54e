"""The virtual environments that the Makefile installs: the tests' own, and one each for the importer and the peer."""

import os
import sys
from pathlib import Path

import pytest

from tests.lab.binaries import CHECKOUT


def get_bin_directory(environment=None):
    if environment is None:
        return Path(sys.executable).parent
    directory = CHECKOUT / ".cache" / "environments" / environment
    if not (directory / "installed").exists():
        pytest.fail(f"Run `make {directory.relative_to(CHECKOUT)}/installed` first.")
    return directory / "bin"


def get_search_path(environment=None):
    return f"{get_bin_directory(environment)}{os.pathsep}{os.environ['PATH']}"
