---
argument_specs:
  main:
    short_description: Apply kops InstanceGroup manifests
    description: The role validates all manifests first. If any of them is invalid, it writes nothing.
    options:
      apply_cluster:
        description: The name of the cluster.
        type: str
        required: true
      apply_src:
        description: The path of a manifest file, or of a directory of manifests.
        type: path
        required: true
      apply_prune:
        description: If true, the role drains and deletes the node groups that no manifest lists.
        type: bool
        default: false
      apply_fail_on_drift:
        description: If true, a run in check mode fails when the real run would change something.
        type: bool
        default: false
      apply_roll:
        description: If true, the role also replaces the nodes that are outdated after the change.
        type: bool
        default: true
      apply_roll_options:
        description: The options of M(nodeops.aws.asg_rolling_update) that control the roll, such as C(max_surge).
        type: dict
        default: {}
      apply_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
