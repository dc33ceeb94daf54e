---
scenario:
  name: remove_group
