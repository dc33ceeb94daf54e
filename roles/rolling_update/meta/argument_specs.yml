---
argument_specs:
  main:
    short_description: Replace outdated nodes
    description: The role replaces the nodes that differ from their group's launch definition, regardless of which tool
      changed it.
    options:
      rolling_update_cluster:
        description: The name of the cluster.
        type: str
        required: true
      rolling_update_group:
        description: The names of the groups to roll. The default, C(*), selects all groups of the selected node roles.
        type: list
        elements: str
      rolling_update_node_roles:
        description: The node roles whose groups are rolled when no group is named. It defaults to C(node).
        type: list
        elements: str
        choices: [node, bastion, control-plane]
      rolling_update_instances:
        description: The instance ids or Node names to replace, whether or not they are outdated. No other node is
          replaced.
        type: list
        elements: str
      rolling_update_replace_all:
        description: If true, the role replaces every node, whether or not it is outdated.
        type: bool
      rolling_update_max_nodes:
        description: The role cleans up and stops after it has replaced this many nodes.
        type: int
      rolling_update_control_plane_hosts:
        description: An inventory group whose connection variables reach the control-plane hosts. It is needed to replace
          control-plane nodes that run etcd as static pods or with kubeadm.
        type: str
      rolling_update_host_address:
        description: What C(ansible_host) becomes for a control-plane instance that the inventory does not list.
        type: str
        choices: [private_ip, public_ip, instance_id]
        default: private_ip
      rolling_update_backup_destination:
        description: Where etcd is backed up before such a node is replaced, as for C(backup_etcd).
        type: str
      rolling_update_backup_keep:
        description: The number of those backups to keep.
        type: int
        default: 7
      rolling_update_backup_certificates:
        description: If true, those backups include the cluster's certificates and private keys.
        type: bool
        default: false
      rolling_update_options:
        description: Additional options for M(nodeops.aws.asg_rolling_update), such as C(region).
        type: dict
        default: {}
