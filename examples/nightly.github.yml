---
# A GitHub Actions workflow for a repository that holds your inventory and this collection's built package.
# Its runner must reach the lab over SSH. First make one run with cpubench_run_id=reference and the same archive.
name: CPU inference
"on":
  schedule:
    - cron: 0 1 * * *
  workflow_dispatch:
concurrency: cpubench # one job at a time in the lab
permissions:
  contents: read
jobs:
  baseline:
    runs-on: self-hosted
    timeout-minutes: 600
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          python3 -m venv .venv
          tar -xOf cpubench-llm-*.tar.gz requirements.txt | .venv/bin/pip install -r /dev/stdin
          .venv/bin/ansible-galaxy collection install --force cpubench-llm-*.tar.gz
      # The id is the workflow run's, so running a cancelled job again resumes it.
      - name: Measure, and fail on a regression
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: >-
          .venv/bin/ansible-playbook cpubench.llm.baseline -i inventory
          -e "cpubench_run_id=ci-$GITHUB_RUN_ID" -e cpubench_window=adaptive
          -e cpubench_archive_dir=/srv/cpubench-results -e cpubench_reference=reference
      - name: Keep the report and junit.xml
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: results-${{ github.run_attempt }}
          path: results/
