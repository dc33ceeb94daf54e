---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check the nodes' zone
      ansible.builtin.assert:
        that:
          - nodes_group.nodes | map(attribute='zone') | list == ['us-east-1b'] * 3
