---
- name: Change the size of instance groups
  block:
    - name: Set the sizes, draining each node that is removed
      nodeops.aws.instance_group:
        cluster: "{{ scale_cluster }}"
        names: "{{ scale_group }}"
        min_size: "{{ scale_min_size | default(scale_options.min_size) | default(omit) }}"
        max_size: "{{ scale_max_size | default(scale_options.max_size) | default(omit) }}"
        desired_capacity: "{{ scale_desired_capacity | default(scale_options.desired_capacity) | default(omit) }}"
      module_defaults:
        nodeops.aws.instance_group: "{{ scale_options }}"
      register: scale_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ scale_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
