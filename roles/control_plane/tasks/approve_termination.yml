---
- name: Find the control-plane instances
  nodeops.aws.control_plane:
    step: locate
  register: control_plane_located

- name: Add them to the inventory
  ansible.builtin.import_tasks: add_hosts.yml
  vars:
    control_plane_hosts_to_add: "{{ control_plane_located.hosts }}"

- name: Move leadership
  ansible.builtin.include_tasks: run_action.yml
  vars:
    control_plane_action:
      instance: "{{ control_plane_roll.handover.instance }}"
      action: {operation: transfer_leadership}
