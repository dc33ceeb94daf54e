---
- name: Set the image and replace the nodes
  nodeops.aws.instance_group:
    cluster: "{{ change_image_cluster }}"
    names: "{{ change_image_group | default(change_image_options.names) | default(omit) }}"
    node_roles: >-
      {{ change_image_options.node_roles | default(change_image_node_roles)
         if '*' in change_image_group | default(change_image_options.names) | default('*') | string else omit }}
    image: "{{ omit if change_image_image is mapping else change_image_image }}"
    images: "{{ change_image_image if change_image_image is mapping else omit }}"
    plan_id: "{{ change_image_options.plan_id | default(change_image_roll_options.plan_id) | default(omit) }}"
    roll: >-
      {{ change_image_options.roll | default({}) | combine(change_image_roll_options,
        {'handover': change_image_handover} if change_image_handover is defined else {})
      if change_image_roll | bool else omit }}
  module_defaults:
    nodeops.aws.instance_group: "{{ change_image_options }}"
  register: change_image_result
