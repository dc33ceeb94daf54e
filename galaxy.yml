---
namespace: nodeops
name: aws
version: 0.2.0
readme: README.md
authors:
  - The nodeops.aws maintainers
description: Change the EC2 instances of a running Kubernetes cluster on AWS without disrupting its workloads.
license:
  - GPL-3.0-or-later
# A placeholder: Galaxy requires a URL, and the collection is not published.
repository: https://example.com/nodeops/aws
tags: [cloud, aws, kubernetes, kops, etcd]
dependencies: {}
build_ignore:
  - ".*"
  - Makefile
  - pyproject.toml
  - tests
  - extensions
  - playbooks/collections
  - "*.tar.gz"
  - "*__pycache__"
  - context
