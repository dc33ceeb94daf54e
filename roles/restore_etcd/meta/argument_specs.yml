---
argument_specs:
  main:
    short_description: Restore etcd from a backup
    description:
      - Restores a backup of C(backup_etcd) on one control-plane node at a raised revision, and joins the others.
      - A backup is not restored a second time while any host has the data of the first restore.
      - On a kops cluster, it fails with a diagnosis and with kops's own procedure.
    options:
      restore_etcd_cluster:
        description: The cluster's name.
        type: str
        required: true
      restore_etcd_control_plane_hosts:
        description: An inventory group whose connection variables reach the control-plane hosts. Optional with kops.
        type: str
      restore_etcd_backup:
        description: The name of the backup, such as C(20270107T153000.123Z). The default is the newest.
        type: str
      restore_etcd_allow_etcd_data_loss:
        description: Restore although a host still has the cluster's data. The backup must then be named.
        type: bool
        default: false
      restore_etcd_host_address:
        description: What C(ansible_host) becomes for an instance that the inventory does not list.
        type: str
        choices: [private_ip, public_ip, instance_id]
        default: private_ip
      restore_etcd_ready_timeout:
        description: Seconds for each wait.
        type: int
        default: 900
      restore_etcd_options:
        description: More options for M(nodeops.aws.control_plane), such as C(region) and C(backup_destination).
        type: dict
        default: {}
