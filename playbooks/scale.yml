---
- name: Change the size of instance groups
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files: [vars/localhost.yml]
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: scale
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.scale
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        scale_cluster: "{{ given.cluster }}"
        scale_group: "{{ given.group }}"
        scale_min_size: "{{ given.min_size }}"
        scale_max_size: "{{ given.max_size }}"
        scale_desired_capacity: "{{ given.desired_capacity }}"
        scale_options: "{{ given.options }}"
