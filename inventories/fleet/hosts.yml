---
# Different machines side by side. Each gets its own plan, and all go into one results folder.
dut:
  hosts:
    xeon1.example.com:
    epyc1.example.com:
      cpubench_layout: replicas # any variable can be set for one host or group
    arm1.example.com:
      cpubench_runtime: docker
  vars:
    cpubench_model: [Qwen/Qwen3-0.6B, Qwen/Qwen2.5-3B-Instruct]
    cpubench_workloads: [chat, summarization]

# Each machine gets its own cores of the load generator. With fewer than two for each, they take turns.
loadgen:
  hosts:
    client1.example.com:

all:
  vars:
    ansible_user: bench
