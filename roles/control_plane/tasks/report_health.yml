---
# Registers the health of etcd as control_plane_health. If it cannot be read, `summary` has the cause instead.
#   control_plane_cluster, control_plane_host_address: options of the control_plane module.
#   control_plane_caller_options: another module's options, of which the connection is used here.
- name: Read the health of etcd
  vars:
    control_plane_options: >-
      {{ control_plane_caller_options | dict2items | selectattr('key', 'in', control_plane_shared_options) | items2dict
      | combine({'cluster': control_plane_cluster, 'host_address': control_plane_host_address}) }}
  module_defaults:
    nodeops.aws.control_plane: "{{ control_plane_arguments }}"
  block:
    - name: Inspect the hosts
      ansible.builtin.import_tasks: inspect.yml

    - name: Count the healthy members
      nodeops.aws.control_plane:
        step: health
      register: control_plane_health
  rescue:
    - name: Record why the health is unknown
      ansible.builtin.set_fact:
        control_plane_health:
          etcd: []
          summary: "The health of etcd is unknown. {{ control_plane_failure }}"
