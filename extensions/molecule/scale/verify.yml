---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check the sizes
      ansible.builtin.assert:
        that:
          - (nodes_group.min_size, nodes_group.desired_capacity, nodes_group.max_size) == (1, 2, 2)
          - nodes_group.nodes | rejectattr('state', 'search', 'Terminat') | list | length == 2
