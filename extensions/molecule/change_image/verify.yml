---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check the image
      ansible.builtin.assert:
        that:
          - nodes_group.image_id == 'ami-0a000000000000002'
          - nodes_group.outdated == []
          - group_info.instance_groups | rejectattr('role', 'eq', 'node') | map(attribute='image_id') | list
            == ['ami-0a000000000000001']
