---
- name: Back up etcd
  vars:
    control_plane_group: "{{ backup_etcd_control_plane_hosts | default('', true) }}"
    control_plane_backup_trigger: manual
    control_plane_options: >-
      {{ backup_etcd_options | combine({
        'cluster': backup_etcd_cluster,
        'backup_destination': backup_etcd_backup_destination | default(none, true),
        'backup_keep': backup_etcd_backup_keep,
        'backup_certificates': backup_etcd_backup_certificates,
        'max_backup_age': backup_etcd_max_backup_age,
        'host_address': backup_etcd_host_address,
      }) }}
  module_defaults:
    nodeops.aws.control_plane: "{{ control_plane_arguments }}"
  block:
    - name: Inspect the control-plane hosts
      ansible.builtin.include_role:
        name: nodeops.aws.control_plane
        tasks_from: inspect.yml
      when: control_plane_group is truthy

    - name: Make or verify the backup
      ansible.builtin.import_role:
        name: nodeops.aws.control_plane
        tasks_from: backup.yml

    - name: Show the backup
      nodeops.aws.show:
        text: "{{ control_plane_backup.summary }}"
      when: not (ansible_diff_mode and 'diff' in control_plane_backup)
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ control_plane_backup | default({}) | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
