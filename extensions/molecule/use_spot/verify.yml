---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check that one node stays on-demand
      ansible.builtin.assert:
        that:
          - nodes_group.nodes | map(attribute='spot') | sort == [false, true, true]
