---
# Runs a roll that may include control-plane nodes whose etcd members only a role can replace. The engine pauses for
# each step on the hosts, and is then called again.
#   control_plane_caller: the role whose roll.yml has the engine's task, which passes control_plane_handover as `handover`.
#   control_plane_roll: that task's registered result.
#   control_plane_roll_options: its options, of which the connection and the timeout are used here.
#   control_plane_settings: more options of the control_plane module, including cluster.
# The fact control_plane_roll_summary supplements the result of the last call.
- name: Replace nodes, and the etcd members of control-plane nodes
  vars:
    control_plane_roll_tasks: "{{ role_path }}/../{{ control_plane_caller }}/tasks/roll.yml"
    control_plane_options: >-
      {{ control_plane_roll_options | dict2items | selectattr('key', 'in', control_plane_shared_options) | items2dict
      | combine(control_plane_settings, {'api_is_routed': true}) }}
  module_defaults:
    nodeops.aws.control_plane: "{{ control_plane_arguments }}"
  block:
    - name: Start without approvals
      ansible.builtin.set_fact:
        control_plane_handover: {started: false}
        control_plane_replaced: []

    - name: Plan the roll, and run it unless it needs the hosts
      ansible.builtin.include_tasks: "{{ control_plane_roll_tasks }}"

    # An interrupted run has done this, and its remaining terminations and joins have checks of their own.
    - name: Require healthy members, and back up
      ansible.builtin.include_tasks: start_replacement.yml
      when: not control_plane_roll.handover.resumed | default(true)

    - name: Check the backup destination and the permissions of an interrupted run
      nodeops.aws.control_plane:
        step: check_replacement
      register: control_plane_checked
      when: control_plane_roll.handover.resumed | default(false)

    - name: Replace one control-plane node at a time
      when: control_plane_roll.handover is defined and not control_plane_roll.handover.preview | default(false)
      block:
        - name: Run each step
          ansible.builtin.include_tasks: resume_roll.yml
          # The start, a termination and a join for each group, and the same for one failed successor.
          loop: "{{ range(2 * control_plane_roll.handover.group_count | default(0) + 3) | list }}"
          loop_control:
            loop_var: control_plane_call_index
      rescue:
        - name: Report the failure
          ansible.builtin.include_tasks: fail.yml

    - name: Fail if instances are replaced faster than they join
      ansible.builtin.fail:
        msg: Control-plane instances keep being replaced. Check the groups' health checks, and run again to resume.
      when: control_plane_roll.handover is defined and not control_plane_roll.handover.preview | default(false)
  always:
    - name: Summarize the calls
      ansible.builtin.set_fact:
        control_plane_roll_summary: >-
          {{ {'replaced': control_plane_replaced + control_plane_last_call.replaced | default([])}
          | combine([control_plane_readiness | default({}), control_plane_checked | default({}),
            control_plane_failed | default({})] | select('failed') | map('nodeops.aws.stats') | list) }}
      vars:
        control_plane_last_call: "{{ control_plane_roll | default({}) | nodeops.aws.stats }}"
