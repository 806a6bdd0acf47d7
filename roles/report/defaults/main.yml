---
report_folder: ""
report_strict: false
report_archive: {}
