---
- name: "Phase 3: real text, with the prefix cache off and then on"
  ansible.builtin.import_playbook: plays/measure.yml
  vars:
    plan_question: production
