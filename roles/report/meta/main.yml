---
galaxy_info:
  author: The cpubench.llm maintainers
  description: Build the summary and the report of a results folder.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
