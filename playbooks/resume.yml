---
- name: Finish an unfinished change
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files: [vars/localhost.yml]
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: resume
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.resume
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        resume_cluster: "{{ given.cluster }}"
        resume_group: "{{ given.group }}"
        resume_options: "{{ given.options }}"
