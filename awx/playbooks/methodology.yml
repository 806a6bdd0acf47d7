---
- name: Run methodology from the execution environment
  ansible.builtin.import_playbook: cpubench.llm.methodology
