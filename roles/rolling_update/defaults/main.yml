---
rolling_update_host_address: private_ip
rolling_update_backup_keep: 7
rolling_update_backup_certificates: false
rolling_update_options: {}
