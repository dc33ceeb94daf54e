---
# A loop on the task itself would continue with the next action after a failure.
- name: Run {{ control_plane_action.action.operation ~ ' on ' ~ control_plane_action.instance }}
  nodeops.aws.control_plane_host:
    step: recover
    action: "{{ control_plane_action.action }}"
  module_defaults:
    nodeops.aws.control_plane_host: "{{ control_plane_host_arguments }}"
  vars:
    control_plane_host: >-
      {{ control_plane_located.hosts | selectattr('instance', '==', control_plane_action.instance)
      | map(attribute='name') | first
      | default(undef('Instance ' ~ control_plane_action.instance ~ ' was terminated during this run. Run again.')) }}
  delegate_to: "{{ control_plane_host }}"
  become: true
  register: control_plane_action_result
