---
argument_specs:
  main:
    short_description: Build the summary and the report of a results folder
    description: Registers C(report_result), and publishes its headline as C(cpubench_result) with C(set_stats).
    options:
      report_archive:
        description: The C(host) and C(folder) that get a copy of what it writes.
        type: dict
        default: {}
      report_folder:
        description: The run's folder. If empty, C(cpubench_run_id) in C(cpubench_results_dir), or else the newest run there.
        type: str
        default: ""
      report_strict:
        description: Fail, after writing everything, if a point is invalid or missing, or on a regression.
        type: bool
        default: false
