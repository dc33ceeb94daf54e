---
- name: Inspect the hosts
  ansible.builtin.import_tasks: inspect.yml

- name: Require healthy members, and record the cluster's identity
  nodeops.aws.control_plane:
    step: prepare_replacement
  register: control_plane_readiness

- name: Back up etcd
  ansible.builtin.import_tasks: backup.yml
