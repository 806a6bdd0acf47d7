---
- name: Write the report
  cpubench.llm.report:
    folder: "{{ report_folder }}"
  register: report_result
  run_once: true

- name: Publish the verdict and the headline figures
  ansible.builtin.set_stats:
    data:
      cpubench_result: "{{ report_result.headline }}"
    aggregate: false
  run_once: true

- name: Copy the report to the archive
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ report_archive.folder }}/"
    mode: "0644"
  loop: "{{ report_result.files if report_archive else [] }}"
  loop_control:
    label: "{{ item | basename }}"
  delegate_to: "{{ report_archive.host | default('localhost') }}"
  run_once: true

- name: Fail a run that is invalid or has regressed
  ansible.builtin.fail:
    msg: "{{ (report_result.headline.faults + report_result.headline.regressions) | join(' ') }}"
  when: report_strict | bool and report_result.headline.verdict != 'passed'
  run_once: true
