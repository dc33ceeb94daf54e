---
# Runs the plan of plan_joins.yml. The caller includes fail.yml in a rescue.
- name: Join the pending groups
  ansible.builtin.import_tasks: grow.yml

- name: Release the lock
  nodeops.aws.control_plane:
    step: finish
