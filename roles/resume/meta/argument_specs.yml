---
argument_specs:
  main:
    short_description: Finish an unfinished change
    description: The role finishes each interrupted or failed roll, shrink, deletion or definition change, with the
      options that it began with. If no change is unfinished, it changes nothing.
    options:
      resume_cluster:
        description: The name of the cluster.
        type: str
        required: true
      resume_group:
        description: The role finishes the changes that include one of these groups, for all groups of each change. The
          default, C(*), selects all changes.
        type: list
        elements: str
      resume_options:
        description: Additional options for M(nodeops.aws.asg_rolling_update), such as C(region). Those that control a
          roll override the change's own. Gate and hook commands are not stored, and must be given here.
        type: dict
        default: {}
