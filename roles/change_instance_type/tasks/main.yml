---
- name: Change the instance type of groups and replace their nodes
  block:
    - name: Set the type and replace the nodes
      nodeops.aws.instance_group:
        cluster: "{{ change_instance_type_cluster }}"
        names: "{{ change_instance_type_group }}"
        machine_type: "{{ change_instance_type_machine_type | default(change_instance_type_options.machine_type) | default(omit) }}"
        machine_types: "{{ change_instance_type_machine_types | default(change_instance_type_options.machine_types) | default(omit) }}"
        image: "{{ change_instance_type_image | default(change_instance_type_options.image) | default(omit) }}"
        plan_id: "{{ change_instance_type_options.plan_id | default(change_instance_type_roll_options.plan_id) | default(omit) }}"
        roll: >-
          {{ omit if not change_instance_type_roll | bool
             else change_instance_type_roll_options if 'roll' not in change_instance_type_options
             else change_instance_type_options.roll | combine(change_instance_type_roll_options) }}
      module_defaults:
        nodeops.aws.instance_group: "{{ change_instance_type_options }}"
      register: change_instance_type_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ change_instance_type_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
