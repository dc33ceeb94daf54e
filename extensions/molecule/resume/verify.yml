---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check that the change was finished
      ansible.builtin.assert:
        that:
          - nodes_group.unfinished_change is none
          - (nodes_group.min_size, nodes_group.desired_capacity, nodes_group.max_size) == (3, 3, 3)
