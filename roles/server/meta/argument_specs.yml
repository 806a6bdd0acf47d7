---
argument_specs:
  main:
    short_description: Install the inference engine and download the weights
    description: Registers C(server_installed), whose results hold the versions.
    options:
      server_software:
        description: Images and venvs, each as the arguments of M(cpubench.llm.software).
        type: list
        elements: dict
        default: []
      server_models:
        description: Models, each as the arguments of M(cpubench.llm.model) without the token.
        type: list
        elements: dict
        default: []
      server_hf_token:
        description: A hub token, for gated models.
        type: str
        default: ""
        no_log: true
      server_environment:
        description: Proxy, mirror and certificate variables for the downloads.
        type: dict
        default: {}
