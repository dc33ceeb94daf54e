---
argument_specs:
  main:
    short_description: Abort an unfinished change
    description: The role removes the surge instances, Node markers, process suspensions and scale-in protection that an
      interrupted run left behind. It does not change launch definitions.
    options:
      abort_cluster:
        description: The name of the cluster.
        type: str
        required: true
      abort_group:
        description: The names of the groups whose change to abort. The default, C(*), selects all groups.
        type: list
        elements: str
      abort_options:
        description: Additional options for M(nodeops.aws.asg_rolling_update), such as C(region).
        type: dict
        default: {}
