"""Every operation on the control plane, killed after each of its writes, and with each host lost after each of them."""

import contextlib
import os
import zlib
from random import Random

import pytest

from tests.integration.control_plane_failures.injection import WriteSelector, run_with_host_loss, run_with_kills
from tests.integration.control_plane_failures.scenario import OPERATIONS, ClusterLostError, Scenario
from tests.integration.control_plane_helpers import start_hosts_lab
from tests.lab import ZONES

PROVISIONERS = ("static-pods", "kubeadm")
SEED = os.environ.get("NODEOPS_FAILURE_SEED", "0")
SHARD_NUMBER, SHARD_COUNT = map(int, os.environ.get("NODEOPS_FAILURE_SHARD", "1/1").split("/"))
_MIN_WRITE_COUNT = 8  # of any operation
_SAMPLE_STRIDE = 16


@contextlib.contextmanager
def start_lab_for(operation, provisioner):
    with start_hosts_lab(provisioner, host_count=1 if operation == "migrate" else 3) as lab:
        if operation == "patch":
            lab.create_control_plane_workload()
        yield lab


def is_in_shard(_, key):
    return zlib.crc32(key.encode()) % SHARD_COUNT + 1 == SHARD_NUMBER


def sweep_writes(operation, provisioner, selector, complete_operation):
    """Repeat the operation until `selector` selects no write, as a resumed run omits some of an uninterrupted one.

    Each pass ends with a healthy control plane, which the next one uses. Only a migration needs a new lab.
    """
    while not selector.is_exhausted:
        with contextlib.suppress(ClusterLostError), start_lab_for(operation, provisioner) as lab:
            while True:
                earlier_count = len(selector.selected_keys)
                with Scenario(lab, operation) as scenario:
                    complete_operation(lab, scenario)
                    scenario.assert_invariants()
                    scenario.assert_second_run_changes_nothing()
                if selector.is_exhausted or len(selector.selected_keys) == earlier_count:
                    return
                if operation == "migrate":
                    break


def sweep_kills(operation, provisioner, selector):
    def complete_with_kills(lab, scenario):
        run = run_with_kills(lab, scenario.start_run, selector)
        assert run.rc == 0, run.output

    sweep_writes(operation, provisioner, selector, complete_with_kills)


def sweep_losses(operation, provisioner, zone, selector):
    def complete_with_losses(lab, scenario):
        """An operation that is started again after a recovery may lose the next host."""
        is_complete = False
        while not is_complete:
            run, has_lost_host = run_with_host_loss(lab, scenario.start_run, selector, zone, scenario.lose_hosts)
            assert has_lost_host or run.rc == 0, run.output
            is_complete = not has_lost_host or scenario.rerun_and_recover()

    sweep_writes(operation, provisioner, selector, complete_with_losses)


def test_sample_of_kills_and_a_host_loss():
    """The seed selects the provisioner, the operation, the host and the writes."""
    random = Random(SEED)
    provisioner, zone = random.choice(PROVISIONERS), random.choice(ZONES)
    operation = random.choice([name for name in OPERATIONS if name != "migrate"])
    kill_offset, loss_number = random.randrange(_SAMPLE_STRIDE), random.randint(1, _MIN_WRITE_COUNT)
    print(f"NODEOPS_FAILURE_SEED={SEED} selects {operation} with {provisioner}, and the host in {zone}.")
    kills = WriteSelector(lambda number, _: number % _SAMPLE_STRIDE == kill_offset, max_count=2)
    with start_lab_for(operation, provisioner) as lab, Scenario(lab, operation) as scenario:
        loss = WriteSelector(lambda number, _: number == loss_number)
        assert run_with_host_loss(lab, scenario.start_run, loss, zone, scenario.lose_hosts)[1]
        if not scenario.rerun_and_recover(lambda start_run: run_with_kills(lab, start_run, kills)):
            run = run_with_kills(lab, scenario.start_run, kills)
            assert run.rc == 0, run.output
        assert kills.selected_keys
        scenario.assert_invariants()
        scenario.assert_second_run_changes_nothing()


@pytest.mark.exhaustive
@pytest.mark.parametrize("provisioner", PROVISIONERS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_kill_after_every_write(operation, provisioner):
    sweep_kills(operation, provisioner, selector := WriteSelector(is_in_shard))
    assert len(selector.seen_keys) >= _MIN_WRITE_COUNT


@pytest.mark.exhaustive
@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("provisioner", PROVISIONERS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_host_loss_after_every_write(operation, provisioner, zone):
    sweep_losses(operation, provisioner, zone, selector := WriteSelector(is_in_shard))
    assert len(selector.seen_keys) >= _MIN_WRITE_COUNT
