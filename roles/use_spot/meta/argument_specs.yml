---
argument_specs:
  main:
    short_description: Move groups to Spot Instances
    description: The role gives each group a mixed instances policy, then drains and replaces the On-Demand nodes that
      exceed its On-Demand share.
    options:
      use_spot_cluster:
        description: The name of the cluster.
        type: str
        required: true
      use_spot_group:
        description: The names of the groups to move, or C(*) for all node groups.
        type: list
        elements: str
        required: true
      use_spot_machine_types:
        description: The instance types that AWS may choose from. They default to the group's current types.
        type: list
        elements: str
      use_spot_on_demand_base:
        description: The number of instances that stay On-Demand.
        type: int
      use_spot_on_demand_percent:
        description: The percentage of On-Demand Instances above the base. It defaults to 0 for a group that has no Spot
          share yet.
        type: int
      use_spot_roll:
        description: If true, the role also replaces the nodes that are outdated after the change.
        type: bool
        default: true
      use_spot_roll_options:
        description: The options of M(nodeops.aws.asg_rolling_update) that control the roll, such as C(max_surge).
        type: dict
        default: {}
      use_spot_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
