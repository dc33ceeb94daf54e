---
# The part of gather.yml that needs neither quorum nor a reachable host.
- name: Find the control-plane instances
  nodeops.aws.control_plane:
    step: locate
  register: control_plane_located

- name: Add them to the inventory
  ansible.builtin.import_tasks: add_hosts.yml
  vars:
    control_plane_hosts_to_add: "{{ control_plane_located.hosts }}"

# The caller decides whether a failure here blocks the run. A host that is still booting does not.
- name: Inspect the etcd members of every host
  nodeops.aws.control_plane_host:
    step: "{{ control_plane_inspect_step | default('inspect') }}"
  module_defaults:
    nodeops.aws.control_plane_host: "{{ control_plane_host_arguments }}"
  loop: "{{ control_plane_located.hosts | map(attribute='name') }}"
  loop_control:
    loop_var: control_plane_target_host
  vars:
    control_plane_host: "{{ control_plane_target_host }}"
  delegate_to: "{{ control_plane_host }}"
  become: true
  failed_when: false
  register: control_plane_inspected
