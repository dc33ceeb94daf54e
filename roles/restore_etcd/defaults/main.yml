---
restore_etcd_allow_etcd_data_loss: false
restore_etcd_host_address: private_ip
restore_etcd_ready_timeout: 900
restore_etcd_options: {}
