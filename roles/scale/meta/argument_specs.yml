---
argument_specs:
  main:
    short_description: Change the size of instance groups
    description: Growing a group requires neither the Kubernetes API nor the Lease. Shrinking a group drains each node
      before terminating it.
    options:
      scale_cluster:
        description: The name of the cluster.
        type: str
        required: true
      scale_group:
        description: The names of the groups to resize, or C(*) for all node groups.
        type: list
        elements: str
        required: true
      scale_min_size:
        description: The minimum number of instances.
        type: int
      scale_max_size:
        description: The maximum number of instances.
        type: int
      scale_desired_capacity:
        description: The desired number of instances. If it is omitted, the desired capacity changes only as far as the
          minimum and maximum require.
        type: int
      scale_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
