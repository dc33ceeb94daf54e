---
- name: Drain and delete instance groups
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files: [vars/localhost.yml]
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: remove_group
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.remove_group
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        remove_group_cluster: "{{ given.cluster }}"
        remove_group_group: "{{ given.group }}"
        remove_group_options: "{{ given.options }}"
