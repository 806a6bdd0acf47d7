---
host_packages:
  Debian:
    podman: [python3-venv, podman, uidmap, dbus-user-session]
    docker: [python3-venv]
    native: [python3-venv, python3-dev, g++, libnuma1, libtcmalloc-minimal4, haproxy]
  RedHat:
    podman: [python3-pip, podman]
    docker: [python3-pip]
    native: [python3-pip, python3.12, python3.12-devel, gcc-c++, numactl-libs, haproxy]
host_chosen_runtime: "{{ 'podman' if host_runtime == 'auto' else host_runtime }}"
