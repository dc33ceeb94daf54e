---
argument_specs:
  main:
    short_description: Write a cluster's instance groups to manifest files
    description: The role writes one manifest for each group, which the C(apply) playbook accepts as C(src).
    options:
      export_cluster:
        description: The name of the cluster.
        type: str
        required: true
      export_output_directory:
        description: The directory for the files. It is created if it does not exist.
        type: path
        required: true
      export_group:
        description: The names of the groups to export. The default, C(*), selects all groups.
        type: list
        elements: str
      export_include_user_data:
        description: If true, the role also writes each group's user data, with mode 0600.
        type: bool
        default: false
      export_options:
        description: Additional options for M(nodeops.aws.instance_group_export), such as C(region).
        type: dict
        default: {}
