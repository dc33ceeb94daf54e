---
- name: Back up etcd off the control-plane hosts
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
        role: backup_etcd
      register: given

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.backup_etcd
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        backup_etcd_cluster: "{{ given.cluster }}"
        backup_etcd_control_plane_hosts: "{{ given.control_plane_hosts }}"
        backup_etcd_backup_destination: "{{ given.backup_destination }}"
        backup_etcd_backup_keep: "{{ given.backup_keep }}"
        backup_etcd_backup_certificates: "{{ given.backup_certificates }}"
        backup_etcd_host_address: "{{ given.host_address }}"
        backup_etcd_max_backup_age: "{{ given.max_backup_age }}"
        backup_etcd_options: "{{ given.options }}"
