---
# Terminating without a decrement launches the next batch, so only the first needs a larger size.
- name: Surge
  amazon.aws.autoscaling_group:
    name: "{{ group }}"
    max_size: "{{ original.max_size + surge }}"
    desired_capacity: "{{ original.desired_capacity + surge }}"
    wait_for_instances: false
  when: ansible_loop.first

- name: Wait for the new nodes
  kubernetes.core.k8s_info:
    kind: Node
    label_selectors: ["!node-role.kubernetes.io/control-plane"]
  register: nodes
  until: >-
    nodes.resources | rejectattr('metadata.name', 'in', batches | flatten) | map(attribute='status.conditions')
    | flatten | selectattr('type', 'eq', 'Ready') | selectattr('status', 'eq', 'True') | length
    >= surge * ansible_loop.index
  retries: 200
  delay: "{{ 10 * scale }}"

- name: Cordon the old nodes, so that a pod moves once
  kubernetes.core.k8s_drain:
    name: "{{ item }}"
    state: cordon
  loop: "{{ batches | flatten }}"
  when: ansible_loop.first

- name: Drain
  kubernetes.core.k8s_drain:
    name: "{{ item }}"
    delete_options:
      ignore_daemonsets: true
      wait_timeout: 900
      wait_sleep: "{{ [1, (5 * scale) | int] | max }}"
  loop: "{{ batch }}"
  register: drained
  until: drained is succeeded  # The module fails when a PodDisruptionBudget blocks an eviction.
  retries: 100
  delay: "{{ 5 * scale }}"

- name: Terminate
  amazon.aws.autoscaling_instance:
    group_name: "{{ group }}"
    instance_ids: "{{ batch }}"
    state: terminated
    decrement_desired_capacity: "{{ ansible_loop.last }}"
    wait: false
