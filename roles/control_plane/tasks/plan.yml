---
# Registers control_plane_plan, which grow.yml runs. Needs gather.yml first, except with etcd-manager.
- name: Plan the joins
  nodeops.aws.control_plane:
    step: plan
  register: control_plane_plan

- name: Show the joins
  nodeops.aws.show:
    text: "{{ control_plane_plan.summary }}"
  when: not (ansible_diff_mode and control_plane_plan is changed) and control_plane_caller is undefined
