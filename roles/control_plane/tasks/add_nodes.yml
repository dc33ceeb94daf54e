---
# Each stage ends on every new host before the next begins, so etcd has an even number of voters only briefly.
- name: Launch the new instances
  nodeops.aws.control_plane:
    step: launch
  register: control_plane_launched

- name: Add them to the inventory
  ansible.builtin.import_tasks: add_hosts.yml
  vars:
    control_plane_hosts_to_add: "{{ control_plane_launched.nodes | map(attribute='host') }}"

- name: Prepare every new host
  ansible.builtin.include_tasks: prepare_host.yml
  loop: "{{ control_plane_launched.nodes }}"
  loop_control: &each_node
    loop_var: control_plane_node
    label: "{{ control_plane_node.group }}"

- name: Join one host at a time to etcd
  ansible.builtin.include_tasks: "{{ control_plane_join_tasks[control_plane_plan.provisioner] }}"
  loop: "{{ control_plane_launched.nodes }}"
  loop_control: *each_node

- name: Start each new API server, and compare it with the first
  nodeops.aws.control_plane_host:
    step: start_api_server
    etcd: "{{ control_plane_gathered.etcd_facts.etcd }}"
    api_server: "{{ control_plane_gathered.etcd_facts.api_server }}"
    replacements: "{{ control_plane_node.replacements }}"
    tokens: "{{ control_plane_launched.tokens }}"
  loop: "{{ control_plane_launched.nodes }}"
  loop_control: *each_node
  vars:
    control_plane_host: "{{ control_plane_node.host.name }}"
  delegate_to: "{{ control_plane_host }}"
  become: true

- name: Route API traffic to each new node once it is Ready
  nodeops.aws.control_plane:
    step: admit
    instance: "{{ control_plane_node.instance }}"
    group: "{{ control_plane_node.group }}"
  loop: "{{ control_plane_launched.nodes }}"
  loop_control: *each_node
