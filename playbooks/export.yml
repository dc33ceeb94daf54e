---
- name: Write a cluster's instance groups to manifest files
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files: [vars/localhost.yml]
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: export
      register: given

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.export
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        export_cluster: "{{ given.cluster }}"
        export_output_directory: "{{ given.output_directory }}"
        export_group: "{{ given.group }}"
        export_include_user_data: "{{ given.include_user_data }}"
        export_options: "{{ given.options }}"
