name: kube-proxy-sim check
description: Find why a Kubernetes Service won't work, in manifests, Kustomize overlays and Helm charts.

inputs:
  paths:
    description: The files and folders to check, one on each line.
    default: .
  fail-on:
    description: The least severity that fails the step (error, warning, note or never).
    default: ""

outputs:
  sarif:
    description: The report as a SARIF file, for code scanning.
    value: ${{ steps.check.outputs.sarif }}
  markdown:
    description: The report as a Markdown file, for a pull-request comment.
    value: ${{ steps.check.outputs.markdown }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install kube-proxy-sim
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/kube-proxy-sim"
        "$RUNNER_TEMP/kube-proxy-sim/bin/pip" install -q -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
    - id: check
      name: Check
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        FAIL_ON: ${{ inputs.fail-on }}
      run: |
        reports=$(mktemp -d "$RUNNER_TEMP/reports.XXXXXX")
        options=(--save "sarif=$reports/check.sarif" --save "markdown=$reports/check.md")
        if [ -n "$FAIL_ON" ]; then options+=("--fail-on=$FAIL_ON"); fi
        while read -r path; do
          if [ -n "$path" ]; then options+=("--filename=$path"); fi
        done <<< "$PATHS"

        # Findings quote the manifests, which the runner must not take for its own commands.
        echo "::stop-commands::${reports##*/}"
        status=0
        "$RUNNER_TEMP/kube-proxy-sim/bin/kube-proxy-sim" check "${options[@]}" 2>&1 || status=$?
        echo "::${reports##*/}::"

        if [ -f "$reports/check.md" ]; then
          cat "$reports/check.md" >> "$GITHUB_STEP_SUMMARY"
          printf 'sarif=%s\nmarkdown=%s\n' "$reports/check.sarif" "$reports/check.md" >> "$GITHUB_OUTPUT"
        fi
        exit "$status"
