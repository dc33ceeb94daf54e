---
- name: Finish an unfinished change
  block:
    - name: Continue the change from its record
      nodeops.aws.asg_rolling_update:
        cluster: "{{ resume_cluster }}"
        instance_groups: "{{ resume_group | default(resume_options.instance_groups) | default(omit) }}"
        state: resumed
      module_defaults:
        nodeops.aws.asg_rolling_update: "{{ resume_options }}"
      register: resume_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ resume_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
