---
- name: Replace the nodes
  nodeops.aws.asg_rolling_update:
    cluster: "{{ rolling_update_cluster }}"
    instance_groups: "{{ rolling_update_group | default(rolling_update_options.instance_groups) | default(omit) }}"
    node_roles: "{{ rolling_update_node_roles | default(rolling_update_options.node_roles) | default(omit) }}"
    instances: "{{ rolling_update_instances | default(rolling_update_options.instances) | default(omit) }}"
    replace_all: "{{ rolling_update_replace_all | default(rolling_update_options.replace_all) | default(omit) }}"
    max_nodes: "{{ rolling_update_max_nodes | default(rolling_update_options.max_nodes) | default(omit) }}"
    handover: "{{ rolling_update_handover | default(omit, true) }}"
  module_defaults:
    nodeops.aws.asg_rolling_update: "{{ rolling_update_options }}"
  register: rolling_update_result
