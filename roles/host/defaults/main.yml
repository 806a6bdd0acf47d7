---
host_runtime: auto
host_install: true
host_housekeeping_cpus: ""
