---
- name: Run the next step
  ansible.builtin.include_tasks: hand_over.yml
  when: control_plane_roll.handover is defined
