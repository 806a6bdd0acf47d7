---
- name: Install GuideLLM
  cpubench.llm.software:
    image: "{{ item.image | default(omit) }}"
    runtime: "{{ item.runtime | default(omit) }}"
    venv: "{{ item.venv | default(omit) }}"
    python: "{{ item.python | default(omit) }}"
    packages: "{{ item.packages | default(omit) }}"
    environment: "{{ guidellm_environment | to_json }}"
  loop: "{{ guidellm_software }}"
  loop_control:
    label: "{{ item.image | default(item.venv) }}"
  register: guidellm_installed
