---
# Needs the awx.awx collection, and CONTROLLER_HOST and CONTROLLER_OAUTH_TOKEN in the environment. See docs/awx.md.
- name: Load the job templates and workflows into AWX
  hosts: localhost
  gather_facts: false
  vars_files: [templates.yml]
  vars:
    organization: Default
    project: nodeops
    inventory: nodeops
    execution_environment: nodeops
    credentials: [nodeops AWS, nodeops Kubernetes]
    approval_timeout: 86400
    # With launch variables, such as gate_command, whoever may start a job can run any command with its credentials.
    ask_variables_on_launch: false
    name_prefix: "{{ project }}"
    job_name: "{{ name_prefix }} {{ item.playbook }}"
    workflow_name: "{{ job_name }} with approval"
    survey: {name: "{{ item.playbook }}", description: "{{ item.description }}", spec: "{{ item.survey }}"}
    workflows: "{{ nodeops_templates | rejectattr('playbook', 'in', ['status', 'export']) | list }}"
    playbooks_with_plan_id:
      - abort
      - add_group
      - apply
      - change_image
      - change_instance_type
      - pin_zones
      - remove_group
      - resume
      - rollback
      - rolling_update
      - scale
      - use_spot
    # AWX accepts a workflow node's variable only if the job template asks for it.
    plan_question:
      variable: plan_id
      question_name: Run only the plan with this id from a preview (none for any plan)
      type: text
      default: "@inventory"
      required: true
    plan_questions: "{{ [plan_question] if item.playbook in playbooks_with_plan_id else [] }}"
  tasks:
    - name: Load the job templates
      awx.awx.job_template:
        name: "{{ job_name }}"
        description: "{{ item.description }}"
        organization: "{{ organization }}"
        project: "{{ project }}"
        playbook: playbooks/{{ item.playbook }}.yml
        inventory: "{{ inventory }}"
        execution_environment: "{{ execution_environment }}"
        credentials: "{{ credentials }}"
        job_type: check
        ask_job_type_on_launch: true
        diff_mode: true
        ask_variables_on_launch: "{{ ask_variables_on_launch | bool }}"
        # The Lease in the cluster serializes conflicting runs, and an emergency job must not queue behind a roll.
        allow_simultaneous: true
        survey_enabled: true
        survey_spec: "{{ survey | combine({'spec': item.survey + plan_questions}) }}"
      loop: "{{ nodeops_templates }}"
      loop_control: &by_playbook
        label: "{{ item.playbook }}"

    - name: Load the workflows
      awx.awx.workflow_job_template:
        name: "{{ workflow_name }}"
        description: "{{ item.description }}: preview, approval, apply"
        organization: "{{ organization }}"
        ask_variables_on_launch: "{{ ask_variables_on_launch | bool }}"
        allow_simultaneous: true
        survey_enabled: true
        survey_spec: "{{ survey }}"
        workflow_nodes:
          - identifier: preview
            unified_job_template: &job
              type: job_template
              name: "{{ job_name }}"
              organization: {name: "{{ organization }}"}
            job_type: check
            related:
              success_nodes: [{identifier: approval}]
          - identifier: approval
            unified_job_template:
              type: workflow_approval
              name: Apply the previewed {{ item.playbook }}?
              timeout: "{{ approval_timeout }}"
            related:
              success_nodes: [{identifier: apply}]
          - identifier: apply
            unified_job_template: *job
            job_type: run
            # By default AWX renders no template in a node's variables, so the playbook resolves this keyword.
            extra_data: "{{ {'plan_id': 'previous_job'} if item.playbook in playbooks_with_plan_id else {} }}"
      loop: "{{ workflows }}"
      loop_control: *by_playbook
