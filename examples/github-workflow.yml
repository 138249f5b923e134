# Copy this to .github/workflows/casmi.yml.
#
# A checkout has the ledger, which names the champion, but no runs. Those are on your team's MLflow server.
# Your repository needs:
#   - the secret MLFLOW_TRACKING_URI, and the server's user name and password if it asks for them;
#   - requirements.txt, with casmi-mlflow and your method's libraries;
#   - scorer.yaml, your method. A sweep's best.yaml will do.
# The first run on main becomes the champion. Main must take this workflow's commits of the ledger.
name: casmi

on:
  pull_request:
  push:
    branches: [main]

# One job at a time writes the ledger.
concurrency: casmi-${{ github.ref }}

permissions:
  contents: write

defaults:
  run:
    shell: bash

env:
  SETTINGS: scorer=scorer.yaml  # add your data, such as: data=library data.path=ours.mgf
  RUN: ci-${{ github.run_id }}-${{ github.run_attempt }}  # `latest` could be a teammate's run
  MLFLOW_TRACKING_URI: ${{ secrets.MLFLOW_TRACKING_URI }}
  MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_TRACKING_USERNAME }}
  MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_TRACKING_PASSWORD }}

jobs:
  verdict:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.ref }}  # on main, with the ledger that the job before has committed
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: actions/cache@v4
        with:
          path: runs/cache
          key: casmi-${{ github.sha }}
          restore-keys: casmi-
      - name: Install
        run: pip install -r requirements.txt

      - name: Evaluate
        run: |
          : "${MLFLOW_TRACKING_URI:?Set this secret. A pull request from a fork does not get it.}"
          read -ra settings <<< "$SETTINGS"
          casmi evaluate "${settings[@]}" run_name="$RUN"
          if [ -s runs/ledger.jsonl ]; then echo OLD=champion; else echo "OLD=$RUN"; fi >> "$GITHUB_ENV"

      - name: Fail unless the change does no harm
        if: github.event_name == 'pull_request'
        run: casmi compare "$OLD" "$RUN" rule=no_worse --check --dry-run --format markdown | tee -a "$GITHUB_STEP_SUMMARY"

      - name: Record the verdict, which may make a new champion
        if: github.event_name == 'push'
        run: |
          casmi compare "$OLD" "$RUN" --note "$(git log -1 --format=%s)" --format markdown | tee -a "$GITHUB_STEP_SUMMARY"
          git config user.name github-actions
          git config user.email github-actions@users.noreply.github.com
          git add runs/ledger.jsonl
          git commit --message "Record the verdict on $RUN"
          git pull --rebase
          git push
