---
galaxy_info:
  description: Internal tasks that the control-plane roles share
  standalone: false
