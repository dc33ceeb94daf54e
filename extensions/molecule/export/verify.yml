---
- name: Verify
  hosts: localhost
  gather_facts: false
  vars:
    output_directory: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/groups"
  tasks:
    - name: Preview the export
      nodeops.aws.instance_group:
        cluster: "{{ cluster }}"
        src: "{{ output_directory }}"
        prune: true
        roll: {}
      check_mode: true
      register: preview

    - name: Read the mode of the user data
      ansible.builtin.stat:
        path: "{{ output_directory }}/nodes.user-data"
      register: user_data

    - name: Check that there is no drift
      ansible.builtin.assert:
        that:
          - preview is not changed
          - "'nodes' in preview.instance_groups | map(attribute='name')"
          - user_data.stat.mode == '0600'
