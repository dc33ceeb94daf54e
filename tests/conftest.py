import gc
import os
import re
import tempfile
from contextlib import ExitStack

import pytest

# Tests of installation and of signals depend on how Ansible starts and exits, so they get no start-up cache.
_PLAIN_ANSIBLE_TESTS = re.compile(r"/test_install\.py|/test_cancellation\.py|ctrl_c|sigint|sigterm|signal")
# Parts of node ids, longest-running first.
_SLOWEST_TESTS = (
    "test_failure_sweeps.py",
    "test_migration_end_to_end.py",
    "test_groups_end_to_end.py",
    "test_interruption.py",
    "test_molecule.py",
    "test_docs.py",
    "test_monthly_patch.py",
    "test_groups_crashes.py",
    "test_migration_",
)

pytest_plugins = ["tests.unused_permissions"]


def _get_duration_rank(item):
    return next((rank for rank, part in enumerate(_SLOWEST_TESTS) if part in item.nodeid), len(_SLOWEST_TESTS))


def _mark_extended_variants(items):
    selected_functions = set()
    for item in items:
        if item.get_closest_marker("extended_variants") and not item.get_closest_marker("exhaustive"):
            if item.function in selected_functions:
                item.add_marker("extended")
            selected_functions.add(item.function)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    _mark_extended_variants(items)
    yield  # Deselects by marker, which changes the size of each worker's block.
    _distribute_slowest_tests(config, items)


def _distribute_slowest_tests(config, items):
    """Under xdist, start the slowest tests first, so that no worker runs one alone at the end.

    The worksteal scheduler gives each worker one contiguous block of `items`, and steals from the end of a block.
    """
    if not hasattr(config, "workerinput"):
        return
    worker_count = config.workerinput["workercount"]
    ranked = sorted(items, key=_get_duration_rank)
    slow = [item for item in ranked if _get_duration_rank(item) < len(_SLOWEST_TESTS)]
    others, ordered = ranked[len(slow) :], []  # These stay in file order, as they share module-scoped fixtures.
    for worker in range(worker_count):
        block_size = (len(items) - len(ordered)) // (worker_count - worker)
        block = slow[worker::worker_count]
        fill_count = max(0, block_size - len(block))
        ordered += block + others[:fill_count]
        del others[:fill_count]
    items[:] = ordered + others


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # The workers inherit the variable.
        directory = tempfile.TemporaryDirectory(prefix="nodeops-startup-cache-", ignore_cleanup_errors=True)
        config.add_cleanup(directory.cleanup)
        os.environ["LAB_SHARED_STARTUP_CACHE"] = directory.name
    gc.set_threshold(100_000)  # Imports and API responses allocate many objects and few reference cycles.


def pytest_collection_finish():
    gc.freeze()  # Later collections skip the imported libraries.


@pytest.fixture(scope="session")
def running_lab():
    from tests.lab import Lab  # unit tests need not pay for importing moto

    with ExitStack() as stack:
        # Several control planes share few cores, where Go's spinning threads and frequent collections waste CPU.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GOMAXPROCS", "1")
            patch.setenv("GOGC", "300")
            lab = stack.enter_context(Lab())
        lab.permissions.enforce_iam_policies()
        lab.permissions.enforce_rbac()
        yield lab


@pytest.fixture
def lab(running_lab, request):
    """An empty account and cluster. The test errors at teardown if the observer recorded a violation."""
    running_lab.uses_startup_cache = not _PLAIN_ANSIBLE_TESTS.search(request.node.nodeid)
    yield from _observe_test(running_lab, request)


@pytest.fixture(scope="session")
def running_aws_lab():
    from tests.lab.aws_lab import AwsLab

    with AwsLab() as lab:
        lab.permissions.enforce_iam_policies()
        yield lab


@pytest.fixture
def aws_lab(running_aws_lab, request):
    """Like `lab`, with no Kubernetes."""
    yield from _observe_test(running_aws_lab, request)


def _observe_test(running_lab, request):
    for marker in request.node.iter_markers("changes"):
        running_lab.observer.allow_changes(*marker.args)
    if marker := request.node.get_closest_marker("max_surge"):
        running_lab.observer.capacity.max_surge = marker.args[0]
    yield running_lab
    try:
        running_lab.check()
    finally:
        running_lab.reset()
