---
- name: Rebuild the report from a results folder
  hosts: "{{ groups['dut'] | default(['localhost']) }}"
  gather_facts: false
  roles:
    - cpubench.llm.report
