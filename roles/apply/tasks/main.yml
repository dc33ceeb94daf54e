---
- name: Apply kops InstanceGroup manifests
  block:
    - name: Apply the manifests
      nodeops.aws.instance_group:
        cluster: "{{ apply_cluster }}"
        src: "{{ apply_src }}"
        prune: "{{ apply_prune }}"
        plan_id: "{{ apply_options.plan_id | default(apply_roll_options.plan_id) | default(omit) }}"
        roll: >-
          {{ omit if not apply_roll | bool
             else apply_roll_options if 'roll' not in apply_options
             else apply_options.roll | combine(apply_roll_options) }}
      module_defaults:
        nodeops.aws.instance_group: "{{ apply_options }}"
      register: apply_result
  always:
    - name: Publish the result
      ansible.builtin.set_stats:
        data:
          nodeops: "{{ apply_result | nodeops.aws.stats }}"
        aggregate: false
        per_host: "{{ ansible_play_hosts_all | length > 1 }}"

- name: Report that there is no drift
  nodeops.aws.show:
    text: >-
      No drift: the definitions of {{ apply_result.instance_groups | map(attribute='name') | join(', ') }} match
      {{ apply_src }}. Outdated nodes: {{ apply_result.outdated | length }}.
  when: apply_result is not changed

- name: Report the groups that no manifest lists
  nodeops.aws.show:
    text: "Groups in no manifest, kept because prune is false: {{ apply_result.unlisted | join(', ') }}"
  when: apply_result.unlisted | length > 0 and not apply_prune | bool

- name: Fail on drift
  ansible.builtin.fail:
    msg: The cluster differs from {{ apply_src }}. The diff shows how. Run without --check to converge.
  when: ansible_check_mode and apply_fail_on_drift | bool and apply_result is changed
