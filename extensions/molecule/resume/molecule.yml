---
scenario:
  name: resume
