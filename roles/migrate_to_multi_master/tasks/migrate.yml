---
- name: Add the control-plane nodes
  block:
    - name: Join the pending groups
      ansible.builtin.import_role:
        name: nodeops.aws.control_plane
        tasks_from: grow.yml

    - name: Update the existing nodes' files and release the lock
      nodeops.aws.control_plane:
        step: finish
      register: migrate_to_multi_master_result
  rescue:
    - name: Inspect the hosts
      ansible.builtin.include_role:
        name: nodeops.aws.control_plane
        tasks_from: inspect.yml
      when: control_plane_group is truthy

    - name: Release the lock and report the state of each node
      nodeops.aws.control_plane:
        step: stop
        cause: "{{ control_plane_failure }}"
      register: migrate_to_multi_master_result
