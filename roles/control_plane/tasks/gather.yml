---
# Inspects etcd on every control-plane host. Needs a non-empty control_plane_group; see vars/main.yml. Registers:
#   control_plane_located: the hosts.
#   control_plane_inspected: the report of each host, also when it is unreachable.
#   control_plane_gathered: the etcd facts of the first joined host. The tasks fail unless it has the cluster's data.
- name: Inspect the hosts
  ansible.builtin.import_tasks: inspect.yml

- name: Verify that the first control-plane node has the cluster's data
  nodeops.aws.control_plane:
    step: verify

- name: Gather its etcd facts, once any joining voter has started
  nodeops.aws.control_plane_host:
    step: etcd_facts
    joining: "{{ control_plane_located.joining }}"
    addresses: "{{ control_plane_located.addresses }}"
  module_defaults:
    nodeops.aws.control_plane_host: "{{ control_plane_host_arguments }}"
  vars:
    control_plane_host: "{{ control_plane_located.host.name }}"
  delegate_to: "{{ control_plane_host }}"
  become: true
  register: control_plane_gathered
