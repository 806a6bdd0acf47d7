---
- name: Write the report
  cpubench.llm.report:
    folder: "{{ report_folder }}"
    strict: "{{ report_strict }}"
  run_once: true
