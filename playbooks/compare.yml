---
- name: Is the candidate really different from the reference?
  hosts: "{{ groups['dut'] | default(['localhost']) }}"
  gather_facts: false
  tasks:
    - name: Compare
      cpubench.llm.compare:
      run_once: true # noqa: run-once[task] (it works on the controller)
