---
- name: Install the engine
  cpubench.llm.software:
    image: "{{ item.image | default(omit) }}"
    runtime: "{{ item.runtime | default(omit) }}"
    venv: "{{ item.venv | default(omit) }}"
    python: "{{ item.python | default(omit) }}"
    packages: "{{ item.packages | default(omit) }}"
    remove: "{{ item.remove | default(omit) }}"
    environment: "{{ server_environment | to_json }}"
  loop: "{{ server_software }}"
  loop_control:
    label: "{{ item.image | default(item.venv) }}"
  register: server_installed

- name: Download the weights
  cpubench.llm.model:
    repo: "{{ item.repo }}"
    revision: "{{ item.revision }}"
    files: "{{ item.files }}"
    dest: "{{ item.dest }}"
    python: "{{ item.python }}"
    token: "{{ server_hf_token | default(omit, true) }}"
    environment: "{{ server_environment | to_json }}"
  loop: "{{ server_models }}"
  loop_control:
    label: "{{ item.repo }}"
