---
galaxy_info:
  author: The cpubench.llm maintainers
  description: Read the settings, probe each host and plan the run.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
