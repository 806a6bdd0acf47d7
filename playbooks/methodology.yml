---
- name: "All three phases, and what changed between them"
  ansible.builtin.import_playbook: plays/measure.yml
  vars:
    plan_question: methodology
