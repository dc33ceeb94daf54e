---
# One host for each cluster, in the order in which they are patched. Nothing connects to these hosts.
clusters:
  hosts:
    staging:
      cluster: staging.example.com
      region: us-east-1
      context: staging
      prometheus_url: https://prometheus.staging.example.com
      alertmanager_url: https://alertmanager.staging.example.com
    production:
      cluster: prod.example.com
      region: us-east-1
      context: production
      prometheus_url: https://prometheus.prod.example.com
      alertmanager_url: https://alertmanager.prod.example.com
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    ansible_pipelining: true
    image: ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
    # 1 while fewer than 1% of the requests fail. Without traffic or without the metric, the gate stays closed.
    health_query: >-
      sum(rate(http_requests_total{code!~"5.."}[5m])) / sum(rate(http_requests_total[5m])) > bool 0.99
    soak_time: 600
    plan_directory: "{{ playbook_dir }}/plans"
