---
status_show_nodes: false
status_host_address: private_ip
status_options: {}
