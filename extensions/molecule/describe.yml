---
- name: Describe the groups
  nodeops.aws.instance_group_info:
    cluster: "{{ cluster }}"
  register: group_info
