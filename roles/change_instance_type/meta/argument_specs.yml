---
argument_specs:
  main:
    short_description: Change the instance type of groups and replace their nodes
    description: The role changes the instance type and replaces the nodes in one plan. If the new type produces no
      working node, it restores the previous type.
    options:
      change_instance_type_cluster:
        description: The name of the cluster.
        type: str
        required: true
      change_instance_type_group:
        description: The names of the groups to change, or C(*) for all node groups.
        type: list
        elements: str
        required: true
      change_instance_type_machine_type:
        description: The new EC2 instance type.
        type: str
      change_instance_type_machine_types:
        description: The new instance types of a group with a mixed instances policy.
        type: list
        elements: str
      change_instance_type_image:
        description: A new AMI, which is needed if the new instance type has a different architecture.
        type: str
      change_instance_type_roll:
        description: If true, the role also replaces the nodes that are outdated after the change.
        type: bool
        default: true
      change_instance_type_roll_options:
        description: The options of M(nodeops.aws.asg_rolling_update) that control the roll, such as C(max_surge).
        type: dict
        default: {}
      change_instance_type_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
