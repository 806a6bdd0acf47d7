---
- name: Run baseline from the execution environment
  ansible.builtin.import_playbook: cpubench.llm.baseline
