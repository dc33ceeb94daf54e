---
- name: Show a cluster's instance groups
  block:
    - name: Describe the groups
      nodeops.aws.instance_group_info:
        cluster: "{{ status_cluster }}"
        names: "{{ status_group | default(status_options.names) | default(omit) }}"
      module_defaults:
        nodeops.aws.instance_group_info: "{{ status_options }}"
      register: status_result

    - name: Inspect etcd on the control-plane hosts
      ansible.builtin.include_role:
        name: nodeops.aws.control_plane
        tasks_from: report_health.yml
        rolespec_validate: false
      vars:
        control_plane_group: "{{ status_control_plane_hosts }}"
        control_plane_cluster: "{{ status_cluster }}"
        control_plane_host_address: "{{ status_host_address }}"
        control_plane_caller_options: "{{ status_options }}"
      when: status_inspects_etcd
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ status_result | nodeops.aws.stats | combine({'etcd': status_etcd.etcd} if status_etcd else {}) }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"

- name: Print the groups
  nodeops.aws.show:
    text: "{{ status_result.table }}\n\n{{ status_result.image_table }}{{ '\n\n' ~ status_etcd.summary if status_etcd else '' }}"

- name: Print the nodes
  nodeops.aws.show:
    text: "{{ status_result.node_table }}"
  when: status_show_nodes | bool
