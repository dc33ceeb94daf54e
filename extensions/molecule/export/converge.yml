---
- name: Converge
  hosts: localhost
  gather_facts: false
  roles:
    - role: nodeops.aws.export
      vars:
        export_cluster: "{{ cluster }}"
        export_output_directory: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/groups"
        export_include_user_data: true
