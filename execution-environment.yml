---
# The libraries that the collection needs. In AWX, the collection itself comes from the project.
version: 3
images:
  base_image:
    name: fedora:45
dependencies:
  python_interpreter:
    package_system: python3.15
    python_path: /usr/bin/python3.15
  ansible_core:
    package_pip: ansible-core>=2.22
  ansible_runner:
    package_pip: ansible-runner
  python: requirements.txt
  system:
    - openssh-clients [platform:rpm]
