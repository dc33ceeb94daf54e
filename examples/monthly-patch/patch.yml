---
# With --check, this writes each cluster's plan and approved.yml to plan_directory. A real run takes approved.yml and
# stop_at as extra variables. See docs/monthly-patch.md.
- name: Prepare the patch
  hosts: clusters[0]
  gather_facts: false
  tasks:
    - name: Delete the previous approval, which would not match the plans of a preview that fails
      ansible.builtin.file:
        path: "{{ plan_directory }}/approved.yml"
        state: absent
      check_mode: false
      when: ansible_check_mode

    - name: Resolve the image once for all clusters
      nodeops.aws.image_info:
        image: "{{ image }}"
        region: "{{ region }}"
        profile: "{{ profile | default(omit) }}"
      register: resolved_image
      when: ansible_check_mode

    - name: Create the directory for the plans
      ansible.builtin.file:
        path: "{{ plan_directory }}"
        state: directory
        mode: "0755"
      check_mode: false
      when: ansible_check_mode

    - name: Require an approved plan and a window
      ansible.builtin.assert:
        that: [approved_image is defined, approved_plan_ids is defined, stop_at is defined]
        fail_msg: Preview with --check, and then run with -e @{{ plan_directory }}/approved.yml -e stop_at=TIME.
        quiet: true
      when: not ansible_check_mode

- name: Patch the clusters one at a time, and stop at the first failure
  hosts: clusters
  serial: 1
  gather_facts: false
  diff: true
  vars:
    patch_image: "{{ hostvars[groups.clusters[0]].resolved_image.reference if ansible_check_mode else approved_image }}"
  roles:
    - role: nodeops.aws.change_image
      vars:
        change_image_cluster: "{{ cluster }}"
        change_image_image: "{{ patch_image }}"
        change_image_options:
          region: "{{ region }}"
          profile: "{{ profile | default(omit) }}"
          context: "{{ context }}"
          plan_file: "{{ plan_directory ~ '/' ~ inventory_hostname ~ '.md' if ansible_check_mode else omit }}"
          plan_id: "{{ omit if ansible_check_mode else approved_plan_ids[inventory_hostname] }}"
        change_image_roll_options:
          gate_command: ["{{ playbook_dir }}/prometheus_gate.py", "{{ prometheus_url }}", "{{ health_query }}"]
          pre_drain_command: ["{{ playbook_dir }}/silence_node.py", "{{ alertmanager_url }}"]
          soak_time: "{{ soak_time }}"
          stop_at: "{{ omit if ansible_check_mode else stop_at }}"
  post_tasks:
    - name: Leave the later clusters for the next window, unless this one is finished
      ansible.builtin.meta: end_play
      when: not ansible_check_mode and change_image_result.outdated | length > 0

- name: Record what is to be approved
  hosts: clusters[0]
  gather_facts: false
  vars:
    plan_ids: "{{ groups.clusters | map('extract', hostvars, ['change_image_result', 'plan_id']) }}"
    approval:
      approved_image: "{{ resolved_image.reference }}"
      approved_plan_ids: "{{ dict(groups.clusters | zip(plan_ids)) }}"
  tasks:
    - name: Write the image and the plan ids
      ansible.builtin.copy:
        content: "{{ approval | to_nice_yaml }}"
        dest: "{{ plan_directory }}/approved.yml"
        mode: "0644"
      check_mode: false
      when: ansible_check_mode
