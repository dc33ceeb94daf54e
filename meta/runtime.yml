---
requires_ansible: ">=2.22.0"
action_groups:
  cluster:
    - asg_rolling_update
    - control_plane
    - instance_group
    - instance_group_export
    - instance_group_info
    - launch_config
plugin_routing:
  modules:
    asg_rolling_update:
      action_plugin: nodeops.aws.controller
    etcd_member:
      action_plugin: nodeops.aws.live
    image_info:
      action_plugin: nodeops.aws.controller
    instance_group:
      action_plugin: nodeops.aws.controller
    instance_group_export:
      action_plugin: nodeops.aws.controller
    instance_group_info:
      action_plugin: nodeops.aws.controller
    launch_config:
      action_plugin: nodeops.aws.controller
