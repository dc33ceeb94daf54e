---
- name: Replace dead etcd members, or recover from a loss of quorum
  vars:
    control_plane_group: "{{ repair_control_plane_control_plane_hosts | default('', true) }}"
    control_plane_options: >-
      {{ repair_control_plane_options | combine({
        'cluster': repair_control_plane_cluster,
        'api_is_routed': true,
        'ready_timeout': repair_control_plane_ready_timeout,
        'host_address': repair_control_plane_host_address,
      }) }}
    control_plane_recovery_options:
      allow_etcd_data_loss: "{{ repair_control_plane_allow_etcd_data_loss | bool }}"
  module_defaults:
    nodeops.aws.control_plane: "{{ control_plane_arguments }}"
  block:
    - name: Recover the control plane
      ansible.builtin.import_role:
        name: nodeops.aws.control_plane
        tasks_from: recover.yml
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ control_plane_recovery_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
