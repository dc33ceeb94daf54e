---
# Plans to join each existing group's instance that is not a member. If there is none, all members must be healthy.
- name: Gather etcd facts from the control-plane nodes
  ansible.builtin.import_tasks: gather.yml

- name: Plan the joins
  ansible.builtin.import_tasks: plan.yml
