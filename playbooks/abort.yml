---
- name: Abort an unfinished change
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files: [vars/localhost.yml]
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: abort
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.abort
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        abort_cluster: "{{ given.cluster }}"
        abort_group: "{{ given.group }}"
        abort_options: "{{ given.options }}"
