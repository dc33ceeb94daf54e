---
- name: Add an instance group
  block:
    - name: Create the group
      nodeops.aws.instance_group:
        cluster: "{{ add_group_cluster }}"
        name: "{{ add_group_group }}"
        machine_type: "{{ add_group_machine_type | default(add_group_options.machine_type) | default(omit) }}"
        min_size: "{{ add_group_min_size | default(add_group_options.min_size) | default(omit) }}"
        max_size: "{{ add_group_max_size | default(add_group_options.max_size) | default(omit) }}"
        subnets: "{{ add_group_zones | default(add_group_options.subnets) | default(omit) }}"
        node_labels: "{{ add_group_node_labels | default(add_group_options.node_labels) | default(omit) }}"
        taints: "{{ add_group_taints | default(add_group_options.taints) | default(omit) }}"
      module_defaults:
        nodeops.aws.instance_group: "{{ add_group_options }}"
      register: add_group_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ add_group_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
