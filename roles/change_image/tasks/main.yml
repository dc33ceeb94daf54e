---
- name: Change the image of groups and replace their nodes
  block:
    - name: Roll without the control-plane hosts
      ansible.builtin.import_tasks: roll.yml
      when: change_image_control_plane_hosts | default(none) is falsy

    - name: Roll with the control-plane hosts
      ansible.builtin.include_role:
        name: nodeops.aws.control_plane
        tasks_from: replace.yml
        rolespec_validate: false
      vars:
        change_image_handover: "{{ control_plane_handover }}"
        control_plane_group: "{{ change_image_control_plane_hosts }}"
        control_plane_caller: change_image
        control_plane_roll: "{{ change_image_result }}"
        control_plane_roll_options: >-
          {{ change_image_options
          | combine(change_image_options.roll | default({}), change_image_roll_options) }}
        control_plane_settings:
          cluster: "{{ change_image_cluster }}"
          host_address: "{{ change_image_host_address }}"
          backup_destination: "{{ change_image_backup_destination | default(none, true) }}"
          backup_keep: "{{ change_image_backup_keep }}"
          backup_certificates: "{{ change_image_backup_certificates }}"
      when: change_image_control_plane_hosts | default(none) is truthy
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: >-
            {{ change_image_result | nodeops.aws.stats
            | combine(control_plane_roll_summary if change_image_control_plane_hosts | default(none) else {}) }}
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
