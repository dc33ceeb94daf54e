---
- name: Add and promote the etcd learners of {{ control_plane_node.group }}
  nodeops.aws.control_plane_host:
    step: join_etcd
    etcd: "{{ control_plane_gathered.etcd_facts.etcd }}"
  vars:
    control_plane_host: "{{ control_plane_node.host.name }}"
  delegate_to: "{{ control_plane_host }}"
  become: true
