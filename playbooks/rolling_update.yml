---
- name: Replace outdated nodes
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files:
    - vars/{{ 'localhost' if inventory_hostname | default('::1') in ['localhost', '127.0.0.1', '::1'] else 'delegated' }}.yml
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: rolling_update
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.rolling_update
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        rolling_update_cluster: "{{ given.cluster }}"
        rolling_update_group: "{{ given.group }}"
        rolling_update_node_roles: "{{ given.node_roles }}"
        rolling_update_instances: "{{ given.instances }}"
        rolling_update_replace_all: "{{ given.replace_all }}"
        rolling_update_max_nodes: "{{ given.max_nodes }}"
        rolling_update_control_plane_hosts: "{{ given.control_plane_hosts }}"
        rolling_update_host_address: "{{ given.host_address }}"
        rolling_update_backup_destination: "{{ given.backup_destination }}"
        rolling_update_backup_keep: "{{ given.backup_keep }}"
        rolling_update_backup_certificates: "{{ given.backup_certificates }}"
        rolling_update_options: "{{ given.options }}"
