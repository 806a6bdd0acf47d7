---
# The server has the whole of one machine, and the load comes from another.
dut:
  hosts:
    server1.example.com:
      # cpubench_server_address: 192.0.2.10 # send the load over another network than the one that SSH uses
  vars:
    cpubench_model: Qwen/Qwen2.5-3B-Instruct
    cpubench_isolation: node
    # cpubench_port: 8000                   # open it to the load generator; replicas also use the ports after it
    # cpubench_layout: tensor_parallel      # by default each socket runs a replica, behind HAProxy

loadgen:
  hosts:
    client1.example.com:

all:
  vars:
    ansible_user: bench
