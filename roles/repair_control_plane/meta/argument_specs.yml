---
argument_specs:
  main:
    short_description: Replace dead etcd members, or recover from a loss of quorum
    description:
      - With quorum, replaces each dead etcd member, and joins each instance that replaced a control-plane node.
      - Without quorum, forces a cluster of one from the survivor with the highest applied index, and joins the others.
      - On a kops cluster, it fails with a diagnosis and with kops's own procedure.
    options:
      repair_control_plane_cluster:
        description: The cluster's name.
        type: str
        required: true
      repair_control_plane_control_plane_hosts:
        description: An inventory group whose connection variables reach the control-plane hosts. Optional with kops.
        type: str
      repair_control_plane_allow_etcd_data_loss:
        description: Without quorum, continue from one survivor, and lose the writes that it lacks.
        type: bool
        default: false
      repair_control_plane_host_address:
        description: What C(ansible_host) becomes for an instance that the inventory does not list.
        type: str
        choices: [private_ip, public_ip, instance_id]
        default: private_ip
      repair_control_plane_ready_timeout:
        description: Seconds for each wait.
        type: int
        default: 900
      repair_control_plane_options:
        description: More options for M(nodeops.aws.control_plane), such as C(region) and C(backup_destination).
        type: dict
        default: {}
