---
argument_specs:
  main:
    short_description: Build the summary and the report of a results folder
    options:
      report_folder:
        description: The run's folder. If empty, C(cpubench_run_id) in C(cpubench_results_dir), or else the newest run there.
        type: str
        default: ""
      report_strict:
        description: Fail, after writing everything, if a point is invalid or missing.
        type: bool
        default: false
