---
- name: Remove what runs left on the hosts
  hosts: "{{ groups['dut'] | default(['localhost']) + groups['loadgen'] | default([]) }}"
  gather_facts: false
  tasks:
    - name: Read the settings
      ansible.builtin.import_role:
        name: cpubench.llm.plan
        tasks_from: settings

    - name: Stop and remove our sessions
      cpubench.llm.teardown:
        home: "{{ plan_settings.probe.home }}"
        run_id: "{{ plan_settings.given.run_id | default(omit, true) }}"
        purge: "{{ plan_settings.purge }}"
