---
- name: Grow the control plane
  vars:
    control_plane_group: "{{ migrate_to_multi_master_control_plane_hosts | default('', true) }}"
    control_plane_options: >-
      {{ migrate_to_multi_master_options | combine({
        'cluster': migrate_to_multi_master_cluster,
        'zones': migrate_to_multi_master_zones,
        'subnets': migrate_to_multi_master_subnets | default(none, true),
        'node_labels': migrate_to_multi_master_node_labels | default(none, true),
        'user_data': migrate_to_multi_master_user_data | default(none, true),
        'allow_shared_zone': migrate_to_multi_master_allow_shared_zone,
        'api_is_routed': migrate_to_multi_master_api_is_routed,
        'max_backup_age': migrate_to_multi_master_max_backup_age,
        'ready_timeout': migrate_to_multi_master_ready_timeout,
        'host_address': migrate_to_multi_master_host_address,
      }) }}
  module_defaults:
    nodeops.aws.control_plane: "{{ control_plane_arguments }}"
  block:
    - name: Gather etcd facts from the control-plane nodes
      ansible.builtin.include_role:
        name: nodeops.aws.control_plane
        tasks_from: gather.yml
      when: control_plane_group is truthy

    - name: Plan the migration
      ansible.builtin.import_role:
        name: nodeops.aws.control_plane
        tasks_from: plan.yml

    - name: Run the plan
      ansible.builtin.include_tasks: migrate.yml
      when: control_plane_plan is changed and not control_plane_plan.preview
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: >-
            {{ control_plane_plan | default({}) | combine(migrate_to_multi_master_result | default({}))
            | nodeops.aws.stats }}
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
