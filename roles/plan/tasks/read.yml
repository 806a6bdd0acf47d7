---
- name: Read the settings
  cpubench.llm.settings:
  register: plan_settings
  no_log: true
