---
status_inspects_etcd: "{{ status_control_plane_hosts | default(none) is truthy }}"
status_etcd: "{{ control_plane_health | default({}) if status_inspects_etcd else {} }}"
