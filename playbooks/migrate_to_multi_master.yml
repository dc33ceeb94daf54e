---
- name: Grow the control plane to three or five nodes
  hosts: localhost
  gather_facts: false
  tasks:
    # As play variables, these would also apply to the tasks that are delegated to the control-plane hosts.
    - name: Use a local connection, regardless of the inventory's settings for localhost
      ansible.builtin.set_fact:
        ansible_connection: local
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
        ansible_pipelining: true

    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: migrate_to_multi_master
      no_log: "{{ query('ansible.builtin.varnames', '^user_data$') | length > 0 }}"
      register: given

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.migrate_to_multi_master
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        migrate_to_multi_master_cluster: "{{ given.cluster }}"
        migrate_to_multi_master_zones: "{{ given.zones }}"
        migrate_to_multi_master_control_plane_hosts: "{{ given.control_plane_hosts }}"
        migrate_to_multi_master_host_address: "{{ given.host_address }}"
        migrate_to_multi_master_allow_shared_zone: "{{ given.allow_shared_zone }}"
        migrate_to_multi_master_api_is_routed: "{{ given.api_is_routed }}"
        migrate_to_multi_master_subnets: "{{ given.subnets }}"
        migrate_to_multi_master_node_labels: "{{ given.node_labels }}"
        migrate_to_multi_master_user_data: "{{ given.user_data }}"
        migrate_to_multi_master_max_backup_age: "{{ given.max_backup_age }}"
        migrate_to_multi_master_ready_timeout: "{{ given.ready_timeout }}"
        migrate_to_multi_master_options: "{{ given.options }}"
