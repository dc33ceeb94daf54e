---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check that every node was replaced
      ansible.builtin.assert:
        that:
          - nodes_group.nodes | map(attribute='machine_type') | list == ['m5.large'] * 3
