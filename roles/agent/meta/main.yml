---
galaxy_info:
  author: The cpubench.llm maintainers
  description: Put the programs that outlive a task, and their venv, on a host.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
