"""The start-up cache never substitutes stale code."""

import subprocess
import sys
import zipfile

from tests.lab.binaries import CHECKOUT

PROGRAM = """
import sys
sys.path.insert(0, sys.argv[1])
from probe import get_value
print(get_value(), get_value.__code__.co_filename)
"""


def test_zipped_code_is_cached_by_content_and_reports_its_current_path(tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    env = {"PYTHONPATH": str(CHECKOUT / "tests/lab/startup_cache"), "LAB_STARTUP_CACHE": str(cache)}
    for index, (value, expected_entry_count) in enumerate([(1, 1), (1, 1), (2, 2)]):
        payload = tmp_path / f"payload-{index}.zip"
        with zipfile.ZipFile(payload, "w") as archive:
            archive.writestr("probe.py", f"def get_value(): return {value}")

        output = subprocess.check_output([sys.executable, "-c", PROGRAM, payload], env=env, text=True)

        assert output == f"{value} {payload}/probe.py\n"
        assert len(list(cache.iterdir())) == expected_entry_count
