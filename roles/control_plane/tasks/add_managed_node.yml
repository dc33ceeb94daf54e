---
# etcd-manager adds each member as soon as its host boots, so the instances launch one at a time.
- name: Launch the instance of {{ control_plane_node_group }}
  nodeops.aws.control_plane:
    step: launch
    group: "{{ control_plane_node_group }}"
  register: control_plane_launched

- name: Confirm the members on their hosts
  when: control_plane_group is truthy
  block:
    - name: Add the control-plane instances to the inventory
      ansible.builtin.import_tasks: add_hosts.yml
      vars:
        control_plane_hosts_to_add: "{{ control_plane_launched.hosts }}"

    - name: Wait for the new instance to accept connections
      ansible.builtin.wait_for_connection:
        timeout: "{{ control_plane_timeout }}"
      delegate_to: "{{ control_plane_launched.host.name }}"

    - name: Wait for etcd-manager to add the node, and for the members on every node to be healthy
      nodeops.aws.control_plane_host:
        step: confirm
        etcd: "{{ control_plane_gathered.etcd_facts.etcd }}"
        voters: "{{ control_plane_launched.hosts | length }}"
      loop: "{{ control_plane_launched.hosts | map(attribute='name') }}"
      loop_control:
        loop_var: control_plane_target_host
      vars:
        control_plane_host: "{{ control_plane_target_host }}"
      delegate_to: "{{ control_plane_host }}"
      become: true

- name: Once it has joined, route API traffic to {{ control_plane_node_group }}
  nodeops.aws.control_plane:
    step: admit
    instance: "{{ control_plane_launched.instance }}"
    group: "{{ control_plane_node_group }}"
