---
repair_control_plane_allow_etcd_data_loss: false
repair_control_plane_host_address: private_ip
repair_control_plane_ready_timeout: 900
repair_control_plane_options: {}
