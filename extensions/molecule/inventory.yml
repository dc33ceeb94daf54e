---
all:
  hosts:
    localhost:
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
      ansible_pipelining: true
      cluster: "{{ 'lab.example.com' if lookup('env', 'AWS_ENDPOINT_URL') else undef('Scenarios run on the lab only.') }}"
      nodes_group: "{{ group_info.instance_groups | selectattr('name', 'eq', 'nodes') | first }}"
