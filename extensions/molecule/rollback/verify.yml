---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check that the old type is back
      ansible.builtin.assert:
        that:
          - nodes_group.machine_types == ['t3.medium']
          - nodes_group.nodes | map(attribute='machine_type') | list == ['t3.medium'] * 3
