---
galaxy_info:
  author: The cpubench.llm maintainers
  description: Install what a bare host needs and quiet it, or put it back.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
