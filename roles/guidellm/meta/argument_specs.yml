---
argument_specs:
  main:
    short_description: Install GuideLLM as an image or a venv
    description: Registers C(guidellm_installed), whose results hold the versions.
    options:
      guidellm_software:
        description: Images and venvs, each as the arguments of M(cpubench.llm.software).
        type: list
        elements: dict
        required: true
      guidellm_environment:
        description: Proxy, mirror and certificate variables for the downloads.
        type: dict
        default: {}
