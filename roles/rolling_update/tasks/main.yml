---
- name: Replace outdated nodes
  block:
    - name: Roll without the control-plane hosts
      ansible.builtin.import_tasks: roll.yml
      when: rolling_update_control_plane_hosts | default(none) is falsy

    - name: Roll with the control-plane hosts
      ansible.builtin.include_role:
        name: nodeops.aws.control_plane
        tasks_from: replace.yml
        rolespec_validate: false
      vars:
        rolling_update_handover: "{{ control_plane_handover }}"
        control_plane_group: "{{ rolling_update_control_plane_hosts }}"
        control_plane_caller: rolling_update
        control_plane_roll: "{{ rolling_update_result }}"
        control_plane_roll_options: "{{ rolling_update_options }}"
        control_plane_settings:
          cluster: "{{ rolling_update_cluster }}"
          host_address: "{{ rolling_update_host_address }}"
          backup_destination: "{{ rolling_update_backup_destination | default(none, true) }}"
          backup_keep: "{{ rolling_update_backup_keep }}"
          backup_certificates: "{{ rolling_update_backup_certificates }}"
      when: rolling_update_control_plane_hosts | default(none) is truthy
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: >-
            {{ rolling_update_result | nodeops.aws.stats
            | combine(control_plane_roll_summary if rolling_update_control_plane_hosts | default(none) else {}) }}
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
