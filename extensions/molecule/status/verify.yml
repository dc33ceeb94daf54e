---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check the table
      ansible.builtin.assert:
        that:
          - group_info.table is search('nodes .* t3.medium')
          - nodes_group.outdated == []
