---
- name: Change the image of groups and replace their nodes
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files:
    - vars/{{ 'localhost' if inventory_hostname | default('::1') in ['localhost', '127.0.0.1', '::1'] else 'delegated' }}.yml
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: change_image
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.change_image
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        change_image_cluster: "{{ given.cluster }}"
        change_image_image: "{{ given.image }}"
        change_image_group: "{{ given.group }}"
        change_image_node_roles: "{{ given.node_roles }}"
        change_image_roll: "{{ given.roll }}"
        change_image_roll_options: "{{ given.roll_options }}"
        change_image_control_plane_hosts: "{{ given.control_plane_hosts }}"
        change_image_host_address: "{{ given.host_address }}"
        change_image_backup_destination: "{{ given.backup_destination }}"
        change_image_backup_keep: "{{ given.backup_keep }}"
        change_image_backup_certificates: "{{ given.backup_certificates }}"
        change_image_options: "{{ given.options }}"
