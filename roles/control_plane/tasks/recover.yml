---
# Repairs or restores etcd, then joins the other nodes. control_plane_recovery_options has the `recovery` option of the
# control_plane module. Check mode only plans. The result is control_plane_recovery_result.
- name: Inspect the hosts' data
  ansible.builtin.include_tasks: inspect.yml
  vars:
    control_plane_inspect_step: inspect_data
  when: control_plane_group is truthy

- name: Plan the recovery
  nodeops.aws.control_plane:
    step: plan_recovery
    recovery: "{{ control_plane_recovery_options }}"
  register: control_plane_recovery

- name: Show the plan
  nodeops.aws.show:
    text: "{{ control_plane_recovery.summary }}"
  when: control_plane_recovery is changed and not ansible_diff_mode

- name: Run the plan
  ansible.builtin.include_tasks: rebuild.yml
  when: control_plane_recovery is changed and not control_plane_recovery.preview

- name: Join the other nodes
  when: not (control_plane_recovery is changed and control_plane_recovery.preview)
  block:
    - name: Delete the Nodes of terminated control-plane instances
      nodeops.aws.control_plane:
        step: delete_nodes
      register: control_plane_deleted_nodes

    - name: Plan the joins
      ansible.builtin.include_tasks: plan_joins.yml

    - name: Join each instance that is not a member
      when: control_plane_plan is changed and not control_plane_plan.preview
      block:
        - name: Run the joins
          ansible.builtin.include_tasks: run_joins.yml
      rescue:
        - name: Report the failure
          ansible.builtin.include_tasks: fail.yml
