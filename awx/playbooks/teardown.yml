---
- name: Run teardown from the execution environment
  ansible.builtin.import_playbook: cpubench.llm.teardown
