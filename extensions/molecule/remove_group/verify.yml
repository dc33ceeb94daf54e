---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check that only that group is gone
      ansible.builtin.assert:
        that:
          - group_info.instance_groups | selectattr('role', 'eq', 'node') | map(attribute='name') | list == ['nodes']
