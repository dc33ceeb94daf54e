---
- name: Apply kops InstanceGroup manifests
  hosts: localhost
  gather_facts: false
  diff: true
  vars_files: [vars/localhost.yml]
  tasks:
    - name: Read the variables
      nodeops.aws.playbook_variables:
        role: apply
      register: given
      no_log: "{{ nodeops_secrets_given }}"

    - name: Run the role
      ansible.builtin.import_role:
        name: nodeops.aws.apply
        rolespec_validate: false
      environment: "{{ given.environment }}"
      vars:
        apply_cluster: "{{ given.cluster }}"
        apply_src: "{{ given.src }}"
        apply_prune: "{{ given.prune }}"
        apply_fail_on_drift: "{{ given.fail_on_drift }}"
        apply_roll: "{{ given.roll }}"
        apply_roll_options: "{{ given.roll_options }}"
        apply_options: "{{ given.options }}"
