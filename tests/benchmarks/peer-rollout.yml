---
# A rollout as one would write it with amazon.aws and kubernetes.core. Its polls shrink with the time scale.
- name: Replace the instances of a group with a new image
  hosts: localhost
  gather_facts: false
  vars:
    original: "{{ before.results[0] }}"
    batches: "{{ original.instances | map(attribute='instance_id') | batch(surge) }}"
  tasks:
    - name: Read the group
      amazon.aws.autoscaling_group_info:
        name: "{{ group }}"
      register: before

    - name: Create a template version
      amazon.aws.ec2_launch_template:
        id: "{{ original.launch_template.launch_template_id }}"
        source_version: latest
        image_id: "{{ image }}"

    - name: Replace each batch
      ansible.builtin.include_tasks: peer-batch.yml
      loop: "{{ batches }}"
      loop_control:
        loop_var: batch
        extended: true

    - name: Restore max_size
      amazon.aws.autoscaling_group:
        name: "{{ group }}"
        max_size: "{{ original.max_size }}"
        wait_for_instances: false
