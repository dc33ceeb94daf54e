---
argument_specs:
  main:
    short_description: Drain and delete instance groups
    description: The role drains every node of a group before it deletes the group.
    options:
      remove_group_cluster:
        description: The name of the cluster.
        type: str
        required: true
      remove_group_group:
        description: The names of the groups to delete.
        type: list
        elements: str
        required: true
      remove_group_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
