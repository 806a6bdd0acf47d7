---
# One two-socket server over SSH. GuideLLM, telemetry and Ansible stay on socket 0, and vLLM has socket 1.
dut:
  hosts:
    server1.example.com:
      ansible_user: bench # an ordinary user; only prepare_host.yml and restore_host.yml need sudo
  vars:
    cpubench_model: Qwen/Qwen2.5-3B-Instruct
    cpubench_isolation: socket # an error on a machine that cannot give it; `auto` would fall back to `cores`
    # cpubench_server_socket: 0             # test the other socket
    # cpubench_server_cores: [16, 32]       # sweep the server's size
    # cpubench_workloads: [chat, rag]
