---
- name: Roll back to the previous launch definition
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files: [vars/localhost.yml]
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: rollback
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.rollback
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        rollback_cluster: "{{ given.cluster }}"
        rollback_group: "{{ given.group }}"
        rollback_roll: "{{ given.roll }}"
        rollback_roll_options: "{{ given.roll_options }}"
        rollback_options: "{{ given.options }}"
