---
argument_specs:
  main:
    short_description: Read the settings, probe each host and plan the run
    description:
      - Run it on the C(dut) and C(loadgen) groups together. It reads the C(cpubench_*) variables and registers C(plan_result).
      - It changes nothing on the hosts, except that resuming a run first stops what that run left.
    options:
      plan_question:
        description: The playbook to plan for.
        type: str
        choices: [preflight, baseline, realistic, production, methodology, capacity, tune, serve]
        default: preflight
  settings:
    short_description: Only read the settings
    description: Registers C(plan_settings), and fails if a variable is wrong.
    options: {}
