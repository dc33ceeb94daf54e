---
# Joins every pending group: a new one, or one whose instance was replaced. Not for check mode.
# Needs a current gather.yml (optional with etcd-manager), and the plan step registered as control_plane_plan.
# Runs backup.yml first if control_plane_needs_backup is true, which defaults to what the plan says.
# Acquires the lock. The caller releases it with the finish step, or in a rescue with the stop step and
# `cause: "{{ control_plane_failure }}"`.
- name: Add the control-plane nodes
  module_defaults:
    nodeops.aws.control_plane_host: "{{ control_plane_host_arguments }}"
  block:
    - name: Acquire the lock and create the groups at size 0
      nodeops.aws.control_plane:
        step: prepare

    - name: Back up etcd
      ansible.builtin.include_tasks: backup.yml
      when: control_plane_needs_backup | default(control_plane_plan.snapshot)

    - name: Remove the etcd members of terminated instances
      nodeops.aws.control_plane_host:
        step: remove_orphaned_members
        etcd: "{{ control_plane_gathered.etcd_facts.etcd }}"
      delegate_to: "{{ control_plane_host }}"
      become: true
      when: control_plane_gathered.etcd_facts.etcd | default([]) | selectattr('orphaned_members') | list is truthy

    - name: Add one node at a time
      ansible.builtin.include_tasks: add_managed_node.yml
      loop: "{{ [] if control_plane_plan.provisioner in control_plane_join_tasks else control_plane_plan.pending }}"
      loop_control:
        loop_var: control_plane_node_group

    - name: Add all nodes together
      ansible.builtin.include_tasks: add_nodes.yml
      when: control_plane_plan.provisioner in control_plane_join_tasks and control_plane_plan.pending is truthy
