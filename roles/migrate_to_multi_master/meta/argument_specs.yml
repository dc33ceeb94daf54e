---
argument_specs:
  main:
    short_description: Grow the control plane to three or five nodes
    description:
      - Detects whether etcd is run by etcd-manager, by kubeadm or as plain static pods, and adds one node at a time.
      - The inventory variable C(nodeops_host_options) gives options of M(nodeops.aws.control_plane_host), for hosts
        with unusual paths or commands.
    options:
      migrate_to_multi_master_cluster:
        description: The cluster's name.
        type: str
        required: true
      migrate_to_multi_master_zones:
        description: Three or five zones, one for each control-plane node, including the existing nodes.
        type: list
        elements: str
        required: true
      migrate_to_multi_master_control_plane_hosts:
        description: An inventory group whose connection variables reach the control-plane hosts. Optional with etcd-manager.
        type: str
      migrate_to_multi_master_host_address:
        description: What C(ansible_host) becomes for an instance that the inventory does not list.
        type: str
        choices: [private_ip, public_ip, instance_id]
        default: private_ip
      migrate_to_multi_master_allow_shared_zone:
        description: Allow control-plane nodes to share a zone, so that one zone outage stops them together.
        type: bool
        default: false
      migrate_to_multi_master_api_is_routed:
        description: The control plane has no load balancer, and you route the API's address to new nodes yourself.
        type: bool
        default: false
      migrate_to_multi_master_subnets:
        description: Subnet names or ids for the new nodes, for zones with several eligible subnets.
        type: list
        elements: str
      migrate_to_multi_master_node_labels:
        description: Labels that the new nodes get in addition to the first node's.
        type: dict
      migrate_to_multi_master_user_data:
        description: User data for the new nodes of a cluster that kops does not manage, instead of the first node's.
        type: str
      migrate_to_multi_master_max_backup_age:
        description: The age in seconds above which etcd-manager's latest backup, or that of an interrupted run, is too old.
        type: int
        default: 3600
      migrate_to_multi_master_ready_timeout:
        description: Seconds for each wait.
        type: int
        default: 900
      migrate_to_multi_master_options:
        description: More options for M(nodeops.aws.control_plane), such as C(region) and C(backup_destination).
        type: dict
        default: {}
