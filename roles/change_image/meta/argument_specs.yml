---
argument_specs:
  main:
    short_description: Change the image of groups and replace their nodes
    description: The role changes the image and replaces the nodes in one plan. If the new image produces no working
      node, it restores the previous image.
    options:
      change_image_cluster:
        description: The name of the cluster.
        type: str
        required: true
      change_image_image:
        description: The AMI, as an image id, C(ssm:PARAMETER) or C(OWNER/NAME). You can also give a map with one image
          for C(x86_64) and one for C(arm64).
        type: raw
        required: true
      change_image_group:
        description: The names of the groups to change. The default, C(*), selects all groups of the selected node
          roles.
        type: list
        elements: str
      change_image_node_roles:
        description: The node roles whose groups are changed when no group is named.
        type: list
        elements: str
        choices: [node, bastion, control-plane]
        default: [node]
      change_image_roll:
        description: If true, the role also replaces the nodes that are outdated after the change.
        type: bool
        default: true
      change_image_roll_options:
        description: The options of M(nodeops.aws.asg_rolling_update) that control the roll, such as C(max_surge).
        type: dict
        default: {}
      change_image_control_plane_hosts:
        description: An inventory group whose connection variables reach the control-plane hosts. It is needed to replace
          control-plane nodes that run etcd as static pods or with kubeadm.
        type: str
      change_image_host_address:
        description: What C(ansible_host) becomes for a control-plane instance that the inventory does not list.
        type: str
        choices: [private_ip, public_ip, instance_id]
        default: private_ip
      change_image_backup_destination:
        description: Where etcd is backed up before such a node is replaced, as for C(backup_etcd).
        type: str
      change_image_backup_keep:
        description: The number of those backups to keep.
        type: int
        default: 7
      change_image_backup_certificates:
        description: If true, those backups include the cluster's certificates and private keys.
        type: bool
        default: false
      change_image_options:
        description: Additional options for M(nodeops.aws.instance_group), such as C(region).
        type: dict
        default: {}
