---
- name: Run tune from the execution environment
  ansible.builtin.import_playbook: cpubench.llm.tune
