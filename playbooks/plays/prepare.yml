---
# Everything before a server starts. Downloads and installs finish here, before any lease begins.
- name: Plan and install
  hosts: "{{ groups['dut'] | default(['localhost']) + groups['loadgen'] | default([]) }}"
  gather_facts: false
  tasks:
    - name: Plan
      ansible.builtin.import_role:
        name: cpubench.llm.plan

    - name: Install
      when: inventory_hostname in plan_result.installs
      vars:
        needs: "{{ plan_result.installs[inventory_hostname] }}"
      block:
        - name: Install the agent
          ansible.builtin.import_role:
            name: cpubench.llm.agent
          vars:
            agent_bundle: "{{ plan_result.bundle }}"
            agent_dest: "{{ needs.bundle }}"
            agent_environment: "{{ plan_settings.environment }}"
            agent_software: "{{ needs.tools }}"

        - name: Install the server
          ansible.builtin.import_role:
            name: cpubench.llm.server
          vars:
            server_environment: "{{ plan_settings.environment }}"
            server_software: "{{ needs.server }}"
            server_models: "{{ needs.models }}"
            server_hf_token: "{{ plan_settings.hf_token or '' }}"

        - name: Install the load generator
          ansible.builtin.import_role:
            name: cpubench.llm.guidellm
          vars:
            guidellm_environment: "{{ plan_settings.environment }}"
            guidellm_software: "{{ needs.guidellm }}"
