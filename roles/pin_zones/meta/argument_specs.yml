---
argument_specs:
  main:
    short_description: Move groups into or out of availability zones
    description: The role suspends the AZRebalance process until it has drained and replaced the affected nodes.
    options:
      pin_zones_cluster:
        description: The name of the cluster.
        type: str
        required: true
      pin_zones_group:
        description: The names of the groups to move, or C(*) for all node groups.
        type: list
        elements: str
        required: true
      pin_zones_zones:
        description: The availability zones, subnet names or subnet ids in which instances may launch.
        type: list
        elements: str
        required: true
      pin_zones_roll:
        description: If true, the role also replaces the nodes that are outdated after the change.
        type: bool
        default: true
      pin_zones_roll_options:
        description: The options of M(nodeops.aws.asg_rolling_update) that control the roll, such as C(max_surge).
        type: dict
        default: {}
      pin_zones_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
