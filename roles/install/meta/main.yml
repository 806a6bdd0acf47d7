---
galaxy_info:
  author: The cpubench.llm maintainers
  description: Put the agent, the engines, GuideLLM and the weights on a host.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
