---
- name: Add the unlisted instances to the control_plane_hosts group
  ansible.builtin.add_host:
    name: "{{ control_plane_host_to_add.name }}"
    ansible_host: "{{ control_plane_host_to_add.address }}"
    groups: ["{{ control_plane_group }}"]
  loop: "{{ control_plane_hosts_to_add | rejectattr('listed') }}"
  loop_control:
    loop_var: control_plane_host_to_add
    label: "{{ control_plane_host_to_add.name }}"
  changed_when: false
