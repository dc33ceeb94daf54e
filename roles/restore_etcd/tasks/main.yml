---
- name: Restore etcd from a backup
  vars:
    control_plane_group: "{{ restore_etcd_control_plane_hosts | default('', true) }}"
    control_plane_options: >-
      {{ restore_etcd_options | combine({
        'cluster': restore_etcd_cluster,
        'api_is_routed': true,
        'ready_timeout': restore_etcd_ready_timeout,
        'host_address': restore_etcd_host_address,
      }) }}
    control_plane_recovery_options:
      restores: true
      backup: "{{ restore_etcd_backup | default('', true) }}"
      allow_etcd_data_loss: "{{ restore_etcd_allow_etcd_data_loss | bool }}"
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
