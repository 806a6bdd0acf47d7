---
- name: "Phase 2: variable lengths"
  ansible.builtin.import_playbook: plays/measure.yml
  vars:
    plan_question: realistic
