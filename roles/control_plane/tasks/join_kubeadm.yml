---
- name: Create short-lived join credentials on the first control-plane node
  nodeops.aws.control_plane_host:
    step: join_credentials
  delegate_to: "{{ control_plane_host }}"
  become: true
  no_log: true
  register: control_plane_issued

- name: Run kubeadm join on {{ control_plane_node.group }}
  nodeops.aws.control_plane_host:
    step: join
    join_credentials: "{{ control_plane_issued.join_credentials }}"
    replacements: "{{ control_plane_node.replacements }}"
  vars:
    control_plane_host: "{{ control_plane_node.host.name }}"
  delegate_to: "{{ control_plane_host }}"
  become: true
