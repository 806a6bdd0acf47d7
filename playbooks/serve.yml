---
- name: Plan and install
  ansible.builtin.import_playbook: plays/prepare.yml
  vars:
    plan_question: serve

- name: Leave a verified server running
  hosts: "{{ groups['dut'] | default(['localhost']) + groups['loadgen'] | default([]) }}"
  gather_facts: false
  tasks:
    - name: Serve
      cpubench.llm.serve:
        plan: "{{ plan_result.file }}"
      run_once: true # noqa: run-once[task] (it runs every host at its own pace)
