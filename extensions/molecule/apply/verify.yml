---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check that the group matches the manifest
      ansible.builtin.assert:
        that:
          - nodes_group.nodes | map(attribute='machine_type') | list == ['m5.large'] * 3
          - nodes_group.max_size == 5
