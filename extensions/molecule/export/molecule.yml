---
scenario:
  name: export
