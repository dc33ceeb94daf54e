---
argument_specs:
  main:
    short_description: Back up etcd off the control-plane hosts
    description:
      - Stores a verified snapshot of each etcd cluster in S3 or in a directory on the controller.
      - With etcd-manager, verifies its latest backup instead.
    options:
      backup_etcd_cluster:
        description: The cluster's name.
        type: str
        required: true
      backup_etcd_control_plane_hosts:
        description: An inventory group whose connection variables reach the control-plane hosts. Optional with etcd-manager.
        type: str
      backup_etcd_backup_destination:
        description: >-
          C(s3://BUCKET/PREFIX), or the absolute path of a directory on the controller. The default is
          C(~/.local/state/nodeops/etcd-backups).
        type: str
      backup_etcd_backup_keep:
        description: The number of backups to keep. Older ones are deleted once the new one is stored.
        type: int
        default: 7
      backup_etcd_backup_certificates:
        description: Also store the cluster's certificates and private keys.
        type: bool
        default: false
      backup_etcd_host_address:
        description: What C(ansible_host) becomes for an instance that the inventory does not list.
        type: str
        choices: [private_ip, public_ip, instance_id]
        default: private_ip
      backup_etcd_max_backup_age:
        description: With etcd-manager, the age in seconds above which its latest backup is too old.
        type: int
        default: 3600
      backup_etcd_options:
        description: More options for M(nodeops.aws.control_plane), such as C(region).
        type: dict
        default: {}
