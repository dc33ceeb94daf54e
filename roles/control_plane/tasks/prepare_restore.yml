---
# The backup is uploaded first, so that it is safe from whatever happens to the stored one.
- name: Acquire the lock, and download the backup
  nodeops.aws.control_plane:
    step: download_backup
    recovery: "{{ control_plane_recovery_arguments }}"
  register: control_plane_download

- name: Upload the backup
  ansible.builtin.copy:
    src: "{{ control_plane_download.directory }}/"
    dest: "{{ control_plane_reports[control_plane_recovery.plan.source].report.upload_directory }}/"
    mode: "0600"
    directory_mode: "0700"
  delegate_to: >-
    {{ control_plane_located.hosts | selectattr('instance', '==', control_plane_recovery.plan.source)
    | map(attribute='name') | first }}
  become: true
  diff: false
  ignore_unreachable: true  # A rescue does not run for an unreachable host.
  register: control_plane_upload

- name: Require the upload
  ansible.builtin.fail:
    msg: "Instance {{ control_plane_recovery.plan.source }} is unreachable: {{ control_plane_upload.msg }}"
  when: control_plane_upload is unreachable

- name: Restore it next to the current data
  ansible.builtin.include_tasks: run_action.yml
  loop: "{{ control_plane_recovery.actions.prepare }}"
  loop_control:
    loop_var: control_plane_action
    label: "{{ control_plane_action.action.operation }} on {{ control_plane_action.instance }}"

- name: Back up the data that the restore replaces
  ansible.builtin.include_tasks: back_up_current_data.yml
  vars:
    control_plane_backup_overrides:
      backup_keep: 1000000  # A rerun needs the backup that is being restored, so none may expire.
  when: control_plane_recovery.plan.has_quorum
