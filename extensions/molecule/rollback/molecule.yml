---
scenario:
  name: rollback
