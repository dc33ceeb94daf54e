---
# Backs up each etcd cluster off the hosts, or verifies etcd-manager's latest backup. Check mode only plans.
# Needs inspect.yml or gather.yml first (optional with etcd-manager), and neither the lock, quorum nor the API.
# control_plane_options may have backup_destination, backup_keep, backup_certificates and max_backup_age.
# control_plane_backup_trigger is automatic by default, which reuses an automatic backup within max_backup_age.
# The result is control_plane_backup.
- name: Plan the backup of etcd
  nodeops.aws.control_plane:
    step: plan_backup
    trigger: "{{ control_plane_backup_trigger | default('automatic') }}"
  register: control_plane_backup_plan

- name: Make the backup
  when: control_plane_backup_plan.needs_snapshot
  block:
    - name: Save and fetch a snapshot of each etcd cluster
      nodeops.aws.control_plane_host:
        step: snapshot
        certificates: "{{ control_plane_options.backup_certificates | default(false) }}"
        keep_host_copy: "{{ control_plane_backup_plan.keeps_host_copy }}"
      module_defaults:
        nodeops.aws.control_plane_host: "{{ control_plane_host_arguments }}"
      vars:
        control_plane_host: >-
          {{ control_plane_located.hosts | default([])
          | selectattr('instance', '==', control_plane_backup_plan.instance | default(''))
          | map(attribute='name') | first | default(inventory_hostname) }}
      delegate_to: "{{ control_plane_host }}"
      become: true
      register: control_plane_snapshot

    - name: Store the backup, and delete those beyond backup_keep
      nodeops.aws.control_plane:
        step: store_backup
        trigger: "{{ control_plane_backup_trigger | default('automatic') }}"
        instance: "{{ control_plane_backup_plan.instance }}"
        saved: "{{ control_plane_snapshot.saved }}"
      register: control_plane_backup_stored
