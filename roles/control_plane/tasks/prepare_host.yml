---
- name: Wait for a connection to {{ control_plane_node.group }}
  ansible.builtin.wait_for_connection:
    timeout: "{{ control_plane_timeout }}"
  delegate_to: "{{ control_plane_node.host.name }}"

- name: Stop what it bootstrapped, and check the settings of {{ control_plane_node.group }}
  nodeops.aws.control_plane_host:
    step: "{{ 'prepare_kubeadm' if control_plane_plan.provisioner == 'kubeadm' else 'prepare' }}"
    etcd: "{{ control_plane_gathered.etcd_facts.etcd }}"
    api_server: "{{ control_plane_gathered.etcd_facts.api_server }}"
    replacements: "{{ control_plane_node.replacements }}"
  vars:
    control_plane_host: "{{ control_plane_node.host.name }}"
  delegate_to: "{{ control_plane_host }}"
  become: true
