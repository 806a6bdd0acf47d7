---
- name: How many users within the latency target, at what cost?
  ansible.builtin.import_playbook: plays/measure.yml
  vars:
    plan_question: capacity
