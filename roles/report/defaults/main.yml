---
report_folder: ""
report_strict: false
