---
# Unlike backup.yml, reuses no backup that lacks a write.
- name: Back up the current data
  module_defaults:
    nodeops.aws.control_plane: >-
      {{ control_plane_arguments | combine({'max_backup_age': 0}, control_plane_backup_overrides | default({})) }}
  block:
    - name: Inspect the hosts
      ansible.builtin.import_tasks: inspect.yml

    - name: Make the backup
      ansible.builtin.import_tasks: backup.yml
