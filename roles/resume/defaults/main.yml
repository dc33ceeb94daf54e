---
resume_options: {}
