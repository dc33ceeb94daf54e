---
- name: Roll back to the previous launch definition
  block:
    - name: Restore the launch definition and replace the affected nodes
      nodeops.aws.instance_group:
        cluster: "{{ rollback_cluster }}"
        names: "{{ rollback_group | default(rollback_options.names) | default(omit) }}"
        state: rolled_back
        plan_id: "{{ rollback_options.plan_id | default(rollback_roll_options.plan_id) | default(omit) }}"
        roll: >-
          {{ omit if not rollback_roll | bool
             else rollback_roll_options if 'roll' not in rollback_options
             else rollback_options.roll | combine(rollback_roll_options) }}
      module_defaults:
        nodeops.aws.instance_group: "{{ rollback_options }}"
      register: rollback_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ rollback_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
