---
change_image_node_roles: [node]
change_image_roll: true
change_image_roll_options: {}
change_image_host_address: private_ip
change_image_backup_keep: 7
change_image_backup_certificates: false
change_image_options: {}
