---
- name: Run capacity from the execution environment
  ansible.builtin.import_playbook: cpubench.llm.capacity
