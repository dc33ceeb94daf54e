---
backup_etcd_backup_keep: 7
backup_etcd_backup_certificates: false
backup_etcd_host_address: private_ip
backup_etcd_max_backup_age: 3600
backup_etcd_options: {}
