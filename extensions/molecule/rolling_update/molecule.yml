---
scenario:
  name: rolling_update
