---
- name: Drain and delete instance groups
  block:
    - name: Drain the nodes and delete the groups
      nodeops.aws.instance_group:
        cluster: "{{ remove_group_cluster }}"
        names: "{{ remove_group_group }}"
        state: absent
      module_defaults:
        nodeops.aws.instance_group: "{{ remove_group_options }}"
      register: remove_group_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ remove_group_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
