---
argument_specs:
  main:
    short_description: Add an instance group
    description: The new group inherits its bootstrap data, instance profile and security groups from the most similar
      group of the same role.
    options:
      add_group_cluster:
        description: The name of the cluster.
        type: str
        required: true
      add_group_group:
        description: The name of the new group.
        type: str
        required: true
      add_group_machine_type:
        description: The EC2 instance type.
        type: str
      add_group_min_size:
        description: The minimum number of instances.
        type: int
      add_group_max_size:
        description: The maximum number of instances.
        type: int
      add_group_zones:
        description: The availability zones, subnet names or subnet ids in which instances launch.
        type: list
        elements: str
      add_group_node_labels:
        description: The Kubernetes labels of the group's Nodes.
        type: dict
      add_group_taints:
        description: The taints of the group's Nodes, each as C(KEY=VALUE:EFFECT) or C(KEY:EFFECT).
        type: list
        elements: str
      add_group_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
