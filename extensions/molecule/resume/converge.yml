---
- name: Converge
  hosts: localhost
  gather_facts: false
  roles:
    - role: nodeops.aws.resume
      vars:
        resume_cluster: "{{ cluster }}"
