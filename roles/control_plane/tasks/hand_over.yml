---
# Does the step for which the engine paused, and calls it again.
- name: Require healthy members, and move leadership away from the drained node
  ansible.builtin.include_tasks: approve_termination.yml
  when: control_plane_roll.handover.step == 'terminate' and control_plane_roll.handover.joined

# Before the termination of an instance that has not joined, this verifies that the other members are healthy.
- name: Plan the joins
  ansible.builtin.include_tasks: plan_joins.yml
  when: not control_plane_roll.handover.joined

- name: Remove the old member, and join the successor
  ansible.builtin.include_tasks: run_joins.yml
  when: control_plane_roll.handover.step == 'join'

- name: Record the step
  ansible.builtin.set_fact:
    control_plane_handover:
      started: true
      approved_instance: >-
        {{ control_plane_roll.handover.instance if control_plane_roll.handover.step == 'terminate' else none }}
    control_plane_replaced: "{{ control_plane_replaced + control_plane_roll.replaced }}"

- name: Resume the roll
  ansible.builtin.include_tasks: "{{ control_plane_roll_tasks }}"
