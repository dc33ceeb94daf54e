---
- name: Restore etcd from a backup
  hosts: localhost
  gather_facts: false
  vars_files:
    - vars/{{ 'localhost' if inventory_hostname | default('::1') in ['localhost', '127.0.0.1', '::1'] else 'delegated' }}.yml
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: restore_etcd
      register: given

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.restore_etcd
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        restore_etcd_cluster: "{{ given.cluster }}"
        restore_etcd_control_plane_hosts: "{{ given.control_plane_hosts }}"
        restore_etcd_backup: "{{ given.backup }}"
        restore_etcd_allow_etcd_data_loss: "{{ given.allow_etcd_data_loss }}"
        restore_etcd_host_address: "{{ given.host_address }}"
        restore_etcd_ready_timeout: "{{ given.ready_timeout }}"
        restore_etcd_options: "{{ given.options }}"
