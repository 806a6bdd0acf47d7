---
- name: Will this work, laid out how, and how long will it take?
  hosts: "{{ groups['dut'] | default(['localhost']) + groups['loadgen'] | default([]) }}"
  gather_facts: false
  roles:
    - cpubench.llm.plan
