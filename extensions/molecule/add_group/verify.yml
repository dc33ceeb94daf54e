---
- name: Verify
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Describe the groups
      ansible.builtin.import_tasks: ../describe.yml

    - name: Check the new group
      ansible.builtin.assert:
        that:
          - gpu.machine_types == ['g4dn.xlarge']
          - (gpu.min_size, gpu.max_size) == (1, 2)
          - gpu.spec.subnets == ['us-east-1c']
          - gpu.spec.node_labels.type == 'gpu'
          - gpu.spec.taints == ['dedicated=gpu:NoSchedule']
          - gpu.spec.root_volume_size == 200
      vars:
        gpu: "{{ group_info.instance_groups | selectattr('name', 'eq', 'gpu') | first }}"
