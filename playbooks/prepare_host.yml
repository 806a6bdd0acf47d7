---
- name: Install what the hosts need, and quiet the machines under test
  hosts: dut:loadgen
  gather_facts: false
  tasks:
    - name: Read the settings
      ansible.builtin.import_role:
        name: cpubench.llm.plan
        tasks_from: settings

    - name: Probe the topology
      cpubench.llm.topology_facts:

    - name: Probe the host
      cpubench.llm.host_info:
        runtime: native
      register: probed

    - name: Find the CPUs that the server will leave free
      when: "'dut' in group_names"
      vars:
        loadgens: "{{ groups['loadgen'] | default([]) }}"
        machines: "{{ loadgens | map('extract', hostvars, ['probed', 'host', 'machine']) | select('defined') | list }}"
        load_is_remote: "{{ machines | difference([probed.host.machine]) | length > 0 }}"
        wanted: "{{ plan_settings.wishes.isolation }}"
      cpubench.llm.placement_info:
        topology: "{{ ansible_facts.cpubench_topology }}"
        isolation: "{{ 'node' if wanted == 'auto' and load_is_remote else wanted }}"
        server_socket: "{{ plan_settings.wishes.server_socket | default(omit) }}"
        server_cpus: "{{ plan_settings.wishes.server_cpus }}"
        loadgen_cpus: "{{ plan_settings.wishes.loadgen_cpus }}"
        allow_shared_cpus: "{{ plan_settings.wishes.allow_shared_cpus }}"
      register: placement

    - name: Prepare
      ansible.builtin.import_role:
        name: cpubench.llm.host
      environment: "{{ plan_settings.environment }}"
      vars:
        host_runtime: "{{ plan_settings.probe.runtime }}"
        host_housekeeping_cpus: "{{ placement.housekeeping_cpus | default('') }}"
