---
- name: Replace dead etcd members, or recover from a loss of quorum
  hosts: localhost
  gather_facts: false
  vars_files:
    - vars/{{ 'localhost' if inventory_hostname | default('::1') in ['localhost', '127.0.0.1', '::1'] else 'delegated' }}.yml
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: repair_control_plane
      register: given

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.repair_control_plane
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        repair_control_plane_cluster: "{{ given.cluster }}"
        repair_control_plane_control_plane_hosts: "{{ given.control_plane_hosts }}"
        repair_control_plane_allow_etcd_data_loss: "{{ given.allow_etcd_data_loss }}"
        repair_control_plane_host_address: "{{ given.host_address }}"
        repair_control_plane_ready_timeout: "{{ given.ready_timeout }}"
        repair_control_plane_options: "{{ given.options }}"
