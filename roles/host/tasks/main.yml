---
- name: Install packages
  ansible.builtin.include_tasks: install.yml
  when: host_install | bool

- name: Quiet the host
  cpubench.llm.host_tuning:
    housekeeping_cpus: "{{ host_housekeeping_cpus }}"
    delegate_cpuset: "{{ host_chosen_runtime == 'podman' }}"
  become: true
  when: host_housekeeping_cpus | string | length > 0
