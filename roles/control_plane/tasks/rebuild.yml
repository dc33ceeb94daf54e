---
# Runs the plan in control_plane_recovery.
- name: Make one host serve the cluster's data, and the others joinable
  vars:
    control_plane_recovery_arguments: >-
      {{ control_plane_recovery_options | combine({'plan': control_plane_recovery.plan}) }}
  block:
    - name: Prepare the restored data
      ansible.builtin.include_tasks: prepare_restore.yml
      when: control_plane_recovery.plan.restore is truthy

    - name: Acquire the lock, and remove the hosts that lose their data from the load balancers
      nodeops.aws.control_plane:
        step: isolate
        recovery: "{{ control_plane_recovery_arguments }}"

    - name: Stop the API servers, and rebuild etcd on one host
      ansible.builtin.include_tasks: run_action.yml
      loop: "{{ control_plane_recovery.actions.rebuild }}"
      loop_control: &actions
        loop_var: control_plane_action
        label: "{{ control_plane_action.action.operation }} on {{ control_plane_action.instance }}"

    - name: Record the new identity
      nodeops.aws.control_plane:
        step: record_restore
        recovery: >-
          {{ control_plane_recovery_arguments | combine({'identity': control_plane_action_result.identity}) }}
      when: control_plane_recovery.plan.restore is truthy

    - name: Start the API server
      ansible.builtin.include_tasks: run_action.yml
      loop: "{{ control_plane_recovery.actions.start }}"
      loop_control: *actions

    - name: Route API traffic to it
      nodeops.aws.control_plane:
        step: activate
        recovery: "{{ control_plane_recovery_arguments }}"
      when: control_plane_recovery.plan.activated is truthy

    - name: Back up etcd before any member is removed
      ansible.builtin.include_tasks: back_up_current_data.yml
      when: control_plane_recovery.needs_snapshot

    - name: Remove the dead members, and set their data aside
      ansible.builtin.include_tasks: run_action.yml
      loop: "{{ control_plane_recovery.actions.reset }}"
      loop_control: *actions

    - name: Wait for the API, and release the lock
      nodeops.aws.control_plane:
        step: release
  rescue:
    - name: Report the failure
      ansible.builtin.include_tasks: fail.yml
