---
# For a rescue: releases the locks, and fails with the cause and with the current health of etcd.
- name: Record the cause
  ansible.builtin.set_fact:
    control_plane_cause: "{{ control_plane_failure }}"

- name: Inspect the hosts
  ansible.builtin.import_tasks: inspect.yml

- name: Release the locks, and report the health of etcd
  nodeops.aws.control_plane:
    step: fail
    cause: "{{ control_plane_cause }}"
  register: control_plane_failed
