---
argument_specs:
  main:
    short_description: Roll back to the previous launch definition
    description: The role replaces only the nodes that were launched from the reverted definition. It does not change
      group sizes.
    options:
      rollback_cluster:
        description: The name of the cluster.
        type: str
        required: true
      rollback_group:
        description: The names of the groups to roll back, or C(*) for all node groups. The default is the groups of the
          last change to a launch definition.
        type: list
        elements: str
      rollback_roll:
        description: If true, the role also replaces the nodes that are outdated after the change.
        type: bool
        default: true
      rollback_roll_options:
        description: The options of M(nodeops.aws.asg_rolling_update) that control the roll, such as C(max_surge).
        type: dict
        default: {}
      rollback_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
