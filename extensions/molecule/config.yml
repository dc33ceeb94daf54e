---
# tests/integration/test_molecule.py runs each scenario on the lab, against a cluster with one group: three t3.medium
# instances called `nodes`, one in each of us-east-1a, b and c. That file also prepares the state that
# the abort, remove_group, rollback and rolling_update scenarios start from.
prerun: false
ansible:
  env:
    ANSIBLE_COLLECTIONS_PATH: ${ANSIBLE_COLLECTIONS_PATH}
  executor:
    args:
      ansible_playbook: ["--inventory=${MOLECULE_PROJECT_DIRECTORY}/extensions/molecule/inventory.yml"]
scenario:
  test_sequence: [converge, idempotence, verify]
