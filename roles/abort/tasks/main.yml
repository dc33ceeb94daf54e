---
- name: Abort an unfinished change
  block:
    - name: Remove the surge, Node markers, suspensions and scale-in protection
      nodeops.aws.asg_rolling_update:
        cluster: "{{ abort_cluster }}"
        instance_groups: "{{ abort_group | default(abort_options.instance_groups) | default(omit) }}"
        state: aborted
      module_defaults:
        nodeops.aws.asg_rolling_update: "{{ abort_options }}"
      register: abort_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ abort_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
