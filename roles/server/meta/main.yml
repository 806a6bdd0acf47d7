---
galaxy_info:
  author: The cpubench.llm maintainers
  description: Install the inference engine and download the weights.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
