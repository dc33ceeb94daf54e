---
# A role that uses this one lists it in meta/main.yml, and wraps its tasks in a block with:
#   vars:
#     control_plane_options: the options of the control_plane module, including cluster
#     control_plane_group: the inventory group of the control-plane hosts, or an empty string
#   module_defaults:
#     nodeops.aws.control_plane: "{{ control_plane_arguments }}"
control_plane_timeout: "{{ control_plane_options.ready_timeout | default(900) }}"
control_plane_inventory_hosts: "{{ groups.get(control_plane_group, []) }}"
control_plane_arguments: >-
  {{ control_plane_options | combine({
    'inventory_group': control_plane_group,
    'inventory': dict(control_plane_inventory_hosts
      | zip(control_plane_inventory_hosts | map('extract', hostvars)
      | map(attribute='ansible_host', default=''))) if control_plane_group in groups else none,
    'etcd_facts': control_plane_gathered.etcd_facts | default(none),
    'reports': control_plane_reports if control_plane_inspected is defined else none,
  }) }}
control_plane_reports: >-
  {{ dict(control_plane_located.hosts | map(attribute='instance')
  | zip(control_plane_inspected.results | default([]) | map('dict2items')
  | map('selectattr', 'key', 'in', ['report', 'msg']) | map('items2dict'))) }}
# A task that runs on another host overrides control_plane_host.
control_plane_host: "{{ control_plane_located.host.name | default(inventory_hostname) }}"
control_plane_host_arguments: >-
  {{ {'timeout': control_plane_timeout} | combine(hostvars[control_plane_host].nodeops_host_options | default({})) }}
control_plane_backup: >-
  {{ control_plane_backup_stored if control_plane_backup_stored is defined and control_plane_backup_stored is not skipped
  else control_plane_backup_plan }}
control_plane_shared_options: [
  region, aws_region, profile, aws_profile, endpoint_url, aws_endpoint_url, validate_certs, aws_ca_bundle,
  access_key, aws_access_key, aws_access_key_id, secret_key, aws_secret_key, aws_secret_access_key,
  session_token, aws_session_token, kubeconfig, context, state_store, ready_timeout, log_file]
control_plane_recovery_result: >-
  {{ {'changed': [control_plane_recovery | default({}), control_plane_deleted_nodes | default({}),
    control_plane_plan | default({})] | select('changed') | list is truthy,
  'steps': control_plane_recovery.steps | default([]) + control_plane_plan.steps | default([])}
  | combine([control_plane_recovery | default({}), control_plane_plan | default({}), control_plane_failed | default({})]
    | select('failed') | list) }}
control_plane_failure: >-
  {{ ansible_failed_task.name }}:
  {{ ansible_failed_result.results | default([ansible_failed_result]) | select('failed')
  | map('nodeops.aws.stats') | map(attribute='msg', default='') | join(' ') }}
control_plane_join_tasks:
  kubeadm: join_kubeadm.yml
  static-pods: join_static_pods.yml
