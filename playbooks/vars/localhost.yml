---
# An inventory that lists localhost, as AWX's do, would otherwise get SSH and a Python without the libraries.
ansible_connection: local
ansible_python_interpreter: "{{ ansible_playbook_python }}"
ansible_pipelining: true

# A real run prints its plan before the work, and these plays would print it again as a diff.
nodeops_omit_repeated_diff: true

# These variables may contain secrets, which -v and AWX would show in the result of the task that reads them.
nodeops_secrets_given: >-
  {{ query('ansible.builtin.varnames', '^((additional_)?user_data|file_assets|hooks|containerd|etcd)$',
  "^(gate|pre_drain|post_drain)_command$") | length > 0 }}
