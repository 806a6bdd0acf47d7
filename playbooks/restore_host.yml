---
- name: Put back what prepare_host.yml changed
  hosts: dut:loadgen
  gather_facts: false
  tasks:
    - name: Restore
      ansible.builtin.import_role:
        name: cpubench.llm.host
        tasks_from: restore
