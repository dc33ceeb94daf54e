---
# One job template for each playbook. Surveys have no booleans, so those are a choice of "false" and "true".
# A question that limits a run is required, so that a cleared answer is rejected and does not fall back to its default.
# Its default is @inventory, which like a blank answer leaves the inventory's value in force.
# No question may take a command.
# Sizes are text, because an integer question would turn +2 into 2.
nodeops_questions:
  - &cluster {variable: cluster, question_name: Cluster, type: text, required: true}
  - &region {variable: region, question_name: AWS region, type: text, required: true}
  - &group {variable: group, question_name: "Groups, comma-separated", type: text, required: true}
  - &any_group
    variable: group
    question_name: Groups, comma-separated (* for all)
    type: text
    default: "@inventory"
    required: true
  - &min_size {variable: min_size, question_name: Minimum size, type: text, required: false}
  - &max_size {variable: max_size, question_name: Maximum size, type: text, required: false}
  - &machine_type {variable: machine_type, question_name: Instance type, type: text, required: false}
  - &machine_types
    variable: machine_types
    question_name: Instance types of a mixed group, comma-separated
    type: text
    required: false
  - &image {variable: image, question_name: Image (blank to keep the current image), type: text, required: false}
  - &zones {variable: zones, question_name: "Zones or subnets, comma-separated", type: text, required: true}
  - &node_roles
    variable: node_roles
    question_name: Roles, when the groups are *
    type: multiselect
    choices: [node, bastion, control-plane]
    default: node
    required: true
  - &control_plane_hosts
    variable: control_plane_hosts
    question_name: Inventory group of the control-plane hosts
    type: text
    required: false
  - &backup_destination
    variable: backup_destination
    question_name: Where etcd's backups are stored without kops, as s3://BUCKET/PREFIX
    type: text
    required: false
  - &max_surge
    variable: max_surge
    question_name: Extra instances at a time, such as 3 or 25% (by default auto)
    type: text
    required: false
  - &max_concurrent_drains
    variable: max_concurrent_drains
    question_name: Nodes to drain at a time (by default 10)
    type: text
    required: false
  - &max_unavailable
    variable: max_unavailable
    question_name: Nodes that may be unavailable (by default 0)
    type: text
    required: false
  - &max_nodes
    variable: max_nodes
    question_name: Stop after this many nodes (* for no limit)
    type: text
    default: "@inventory"
    required: true
  - &gate_alarms
    variable: gate_alarms
    question_name: CloudWatch alarms that must be OK before each drain, comma-separated (or none)
    type: text
    default: "@inventory"
    required: true
  - &soak_time
    variable: soak_time
    question_name: Seconds to watch the first node before any other drain (by default 0)
    type: text
    required: false
  - &stop_at
    variable: stop_at
    question_name: Start no drain after this time, such as 04:00+01:00 (or none)
    type: text
    default: "@inventory"
    required: true
  - &max_node_age
    variable: max_node_age
    question_name: Also replace nodes older than this, such as 30d (by default no limit)
    type: text
    required: false

nodeops_templates:
  - playbook: status
    description: Show a cluster's instance groups
    survey:
      - *cluster
      - *region
      - *any_group
      - *control_plane_hosts
      - variable: show_nodes
        question_name: Show each node
        type: multiplechoice
        choices: ["false", "true"]
        default: "false"
        required: false

  - playbook: export
    description: Write instance groups to manifest files
    survey:
      - *cluster
      - *region
      - variable: output_directory
        question_name: Directory, on a volume that outlives the job
        type: text
        required: true
      - *any_group

  - playbook: scale
    description: Change the size of instance groups
    survey:
      - *cluster
      - *region
      - *group
      - *min_size
      - *max_size
      - {variable: desired_capacity, question_name: Desired capacity, type: text, required: false}

  - playbook: change_instance_type
    description: Change the instance type of groups and replace their nodes
    survey:
      - *cluster
      - *region
      - *group
      - *machine_type
      - *machine_types
      - *image
      - *max_surge
      - *max_concurrent_drains
      - *max_unavailable
      - *max_nodes
      - *gate_alarms
      - *soak_time
      - *stop_at

  - playbook: change_image
    description: Change the image of groups and replace their nodes
    survey:
      - *cluster
      - *region
      - {variable: image, question_name: "Image, or x86_64=IMAGE,arm64=IMAGE", type: text, required: true}
      - *any_group
      - *node_roles
      - *max_surge
      - *max_concurrent_drains
      - *max_unavailable
      - *max_nodes
      - *control_plane_hosts
      - *backup_destination
      - *gate_alarms
      - *soak_time
      - *stop_at
      - *max_node_age

  - playbook: pin_zones
    description: Move groups into or out of availability zones
    survey:
      - *cluster
      - *region
      - *group
      - *zones
      - *max_surge
      - *max_concurrent_drains
      - *max_unavailable
      - *gate_alarms
      - *soak_time
      - *stop_at

  - playbook: use_spot
    description: Move groups to Spot Instances
    survey:
      - *cluster
      - *region
      - *group
      - *machine_types
      - variable: on_demand_base
        question_name: Instances that stay on-demand (keep for the group's own number, or else 0)
        type: text
        default: "@inventory"
        required: true
      - variable: on_demand_percent
        question_name: On-demand percentage above those (keep for the group's own percentage, or else 0)
        type: text
        default: "@inventory"
        required: true
      - *max_surge
      - *max_concurrent_drains
      - *max_unavailable
      - *gate_alarms
      - *soak_time
      - *stop_at

  - playbook: add_group
    description: Add an instance group
    survey:
      - *cluster
      - *region
      - {variable: group, question_name: Name of the new group, type: text, required: true}
      - *machine_type
      - *image
      - *min_size
      - *max_size
      - {variable: zones, question_name: "Zones or subnets, comma-separated", type: text, required: false}
      - {variable: node_labels, question_name: "Labels, one KEY=VALUE per line", type: textarea, required: false}
      - {variable: taints, question_name: "Taints, one KEY=VALUE:EFFECT per line", type: textarea, required: false}
      - {variable: like, question_name: Group to inherit the other settings from, type: text, required: false}

  - playbook: remove_group
    description: Drain and delete instance groups
    survey: [*cluster, *region, *group]

  - playbook: apply
    description: Apply kops InstanceGroup manifests
    survey:
      - *cluster
      - *region
      - {variable: src, question_name: "Manifests, as a path in the project", type: text, required: true}
      - variable: roll
        question_name: Replace outdated nodes, by default true
        type: multiplechoice
        choices: ["false", "true", "@inventory"]
        default: "@inventory"
        required: true
      - variable: prune
        question_name: Delete the groups that no manifest lists
        type: multiplechoice
        choices: ["false", "true"]
        default: "false"
        required: false
      - *max_surge
      - *max_concurrent_drains
      - *max_unavailable
      - *gate_alarms
      - *soak_time
      - *stop_at
      - *max_node_age

  - playbook: rolling_update
    description: Replace outdated nodes
    survey:
      - *cluster
      - *region
      - *any_group
      - *node_roles
      - variable: instances
        question_name: Only these instance ids or node names (* for no filter)
        type: textarea
        default: "@inventory"
        required: true
      - variable: replace_all
        question_name: Replace every node, outdated or not
        type: multiplechoice
        choices: ["false", "true"]
        default: "false"
        required: false
      - *max_surge
      - *max_concurrent_drains
      - *max_unavailable
      - *max_nodes
      - *control_plane_hosts
      - *backup_destination
      - *gate_alarms
      - *soak_time
      - *stop_at
      - *max_node_age

  - playbook: resume
    description: Finish an unfinished change with the options that it began with
    survey:
      - *cluster
      - *region
      - *any_group
      - variable: max_surge
        question_name: Extra instances at a time (by default the change's own value)
        type: text
        required: false
      - variable: stop_at
        question_name: Start no drain after this time, such as 04:00Z (by default the change's own value)
        type: text
        default: "@inventory"
        required: true

  - playbook: abort
    description: Abort an unfinished change
    survey: [*cluster, *region, *any_group]

  - playbook: rollback
    description: Roll back to the previous launch definition
    survey:
      - *cluster
      - *region
      - variable: group
        question_name: Groups, comma-separated (@last for those of the last change)
        type: text
        default: "@last"
        required: true
      - *max_surge
      - *max_concurrent_drains
      - *max_unavailable
      - *gate_alarms
      - *soak_time
      - *stop_at

  - playbook: migrate_to_multi_master
    description: Grow the control plane from one node to three or five
    survey:
      - *cluster
      - *region
      - *zones
      - *control_plane_hosts
      - *backup_destination

  - playbook: backup_etcd
    description: Back up etcd off the control-plane hosts
    survey:
      - *cluster
      - *region
      - *control_plane_hosts
      - *backup_destination
      - variable: backup_keep
        question_name: Number of backups to keep, by default 7
        type: text
        default: "@inventory"
        required: true

  - playbook: repair_control_plane
    description: Replace dead etcd members, or recover from a loss of quorum
    survey:
      - *cluster
      - *region
      - *control_plane_hosts
      - *backup_destination
      - variable: allow_etcd_data_loss
        question_name: Without quorum, continue from one survivor and lose the writes that it lacks
        type: multiplechoice
        choices: ["false", "true"]
        default: "false"
        required: true

  - playbook: restore_etcd
    description: Restore etcd from a backup
    survey:
      - *cluster
      - *region
      - *control_plane_hosts
      - *backup_destination
      - variable: backup
        question_name: Name of the backup (blank for the newest)
        type: text
        required: false
      - variable: allow_etcd_data_loss
        question_name: Restore although a host still has the cluster's data
        type: multiplechoice
        choices: ["false", "true"]
        default: "false"
        required: true
