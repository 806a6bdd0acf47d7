---
galaxy_info:
  author: The cpubench.llm maintainers
  description: Install GuideLLM as an image or a venv.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
