---
- name: Move groups into or out of availability zones
  block:
    - name: Set the zones and move the nodes
      nodeops.aws.instance_group:
        cluster: "{{ pin_zones_cluster }}"
        names: "{{ pin_zones_group }}"
        subnets: "{{ pin_zones_zones }}"
        plan_id: "{{ pin_zones_options.plan_id | default(pin_zones_roll_options.plan_id) | default(omit) }}"
        roll: >-
          {{ omit if not pin_zones_roll | bool
             else pin_zones_roll_options if 'roll' not in pin_zones_options
             else pin_zones_options.roll | combine(pin_zones_roll_options) }}
      module_defaults:
        nodeops.aws.instance_group: "{{ pin_zones_options }}"
      register: pin_zones_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ pin_zones_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
