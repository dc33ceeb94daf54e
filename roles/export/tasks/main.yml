---
- name: Write a cluster's instance groups to manifest files
  block:
    - name: Write the files
      nodeops.aws.instance_group_export:
        cluster: "{{ export_cluster }}"
        output_directory: "{{ export_output_directory }}"
        names: "{{ export_group | default(export_options.names) | default(omit) }}"
        include_user_data: "{{ export_include_user_data }}"
      module_defaults:
        nodeops.aws.instance_group_export: "{{ export_options }}"
      register: export_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ export_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"
