---
- name: Run preflight from the execution environment
  ansible.builtin.import_playbook: cpubench.llm.preflight
