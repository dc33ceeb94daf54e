---
argument_specs:
  main:
    short_description: Show a cluster's instance groups
    description: The role prints a table with one row for each group, followed by each unfinished or failed change.
      A second table has the name and age of each image.
    options:
      status_cluster:
        description: The name of the cluster.
        type: str
        required: true
      status_group:
        description: The names of the groups to show. The default, C(*), selects all groups.
        type: list
        elements: str
      status_show_nodes:
        description: If true, the role also prints a row for each node, with its age and its image.
        type: bool
        default: false
      status_control_plane_hosts:
        description: An inventory group whose connection variables reach the control-plane hosts. With it, the role also
          prints the health and the failure tolerance of each etcd cluster.
        type: str
      status_host_address:
        description: What C(ansible_host) becomes for an instance that the inventory does not list.
        type: str
        choices: [private_ip, public_ip, instance_id]
        default: private_ip
      status_options:
        description: Additional options for M(nodeops.aws.instance_group_info), such as C(region).
        type: dict
        default: {}
