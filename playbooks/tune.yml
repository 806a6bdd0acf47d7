---
- name: Which engine, layout and settings are best on this machine?
  ansible.builtin.import_playbook: plays/measure.yml
  vars:
    plan_question: tune
