---
argument_specs:
  main:
    short_description: Put the programs that outlive a task, and their venv, on a host
    description: They are the supervisor that holds the lease, the telemetry sampler and the load driver.
    options:
      agent_bundle:
        description: The zip file on the controller, as M(cpubench.llm.plan) returns it.
        type: path
        required: true
      agent_dest:
        description: Its path on the host.
        type: path
        required: true
      agent_software:
        description: The venvs for psutil and the hub's client, each as the arguments of M(cpubench.llm.software).
        type: list
        elements: dict
        default: []
      agent_environment:
        description: Proxy, mirror and certificate variables for the downloads.
        type: dict
        default: {}
