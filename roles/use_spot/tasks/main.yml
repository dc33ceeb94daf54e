---
- name: Move groups to Spot Instances
  block:
    - name: Set the Spot share and replace the excess On-Demand nodes
      nodeops.aws.instance_group:
        cluster: "{{ use_spot_cluster }}"
        names: "{{ use_spot_group }}"
        use_spot: true
        machine_types: "{{ use_spot_machine_types | default(use_spot_options.machine_types) | default(omit) }}"
        on_demand_base: "{{ use_spot_on_demand_base | default(use_spot_options.on_demand_base) | default(omit) }}"
        on_demand_percent: "{{ use_spot_on_demand_percent | default(use_spot_options.on_demand_percent) | default(omit) }}"
        plan_id: "{{ use_spot_options.plan_id | default(use_spot_roll_options.plan_id) | default(omit) }}"
        roll: >-
          {{ omit if not use_spot_roll | bool
             else use_spot_roll_options if 'roll' not in use_spot_options
             else use_spot_options.roll | combine(use_spot_roll_options) }}
      module_defaults:
        nodeops.aws.instance_group: "{{ use_spot_options }}"
      register: use_spot_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ use_spot_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
