---
argument_specs:
  main:
    short_description: Install what a bare host needs, and quiet it
    description: Uses C(become). It never reboots.
    options:
      host_runtime:
        description: The runtime to install for. V(auto) installs Podman. Docker itself is left to you.
        type: str
        choices: [auto, podman, docker, native]
        default: auto
      host_install:
        description: Whether to install packages.
        type: bool
        default: true
      host_housekeeping_cpus:
        description: The CPUs that interrupts and system services move to. If empty, the host is not quieted.
        type: str
        default: ""
  restore:
    short_description: Put back every setting that the role changed
    description: Uses C(become). Installed packages stay.
    options: {}
