---
- name: "Phase 1: fixed lengths"
  ansible.builtin.import_playbook: plays/measure.yml
  vars:
    plan_question: baseline
