---
export_include_user_data: false
export_options: {}
