---
- name: Show a cluster's instance groups
  hosts: localhost
  gather_facts: false
  vars_files:
    - vars/{{ 'localhost' if inventory_hostname | default('::1') in ['localhost', '127.0.0.1', '::1'] else 'delegated' }}.yml
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: status
      register: given

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.status
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        status_cluster: "{{ given.cluster }}"
        status_group: "{{ given.group }}"
        status_show_nodes: "{{ given.show_nodes }}"
        status_control_plane_hosts: "{{ given.control_plane_hosts }}"
        status_host_address: "{{ given.host_address }}"
        status_options: "{{ given.options }}"
