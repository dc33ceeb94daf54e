---
- name: Move groups to Spot Instances
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files: [vars/localhost.yml]
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: use_spot
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.use_spot
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        use_spot_cluster: "{{ given.cluster }}"
        use_spot_group: "{{ given.group }}"
        use_spot_machine_types: "{{ given.machine_types }}"
        use_spot_on_demand_base: "{{ given.on_demand_base }}"
        use_spot_on_demand_percent: "{{ given.on_demand_percent }}"
        use_spot_roll: "{{ given.roll }}"
        use_spot_roll_options: "{{ given.roll_options }}"
        use_spot_options: "{{ given.options }}"
