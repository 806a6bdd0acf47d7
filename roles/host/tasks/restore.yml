---
- name: Put the old values back
  cpubench.llm.host_tuning:
    state: restored
  become: true
