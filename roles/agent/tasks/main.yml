---
- name: Copy the agent
  ansible.builtin.copy:
    src: "{{ agent_bundle }}"
    dest: "{{ agent_dest | dirname }}/"
    mode: "0644"

- name: Install the agent's libraries
  cpubench.llm.software:
    venv: "{{ item.venv }}"
    python: "{{ item.python }}"
    packages: "{{ item.packages }}"
    environment: "{{ agent_environment | to_json }}"
  loop: "{{ agent_software }}"
  loop_control:
    label: "{{ item.venv }}"
