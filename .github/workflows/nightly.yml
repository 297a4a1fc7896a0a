name: nightly

on:
  schedule:
    - cron: "17 2 * * 1-6"
    - cron: "17 2 * * 0" # with the newest releases
  workflow_dispatch:
    inputs:
      time:
        description: Search time for each backend
        default: 10m
      seed:
        description: Seed (a new one if empty)
      latest:
        description: Ignore the pins
        type: boolean

permissions:
  contents: read

# Each night starts from the store that the night before saved.
concurrency: nightly

env:
  NIGHTLY_DIR: nightly
  NIGHTLY_TIME: ${{ inputs.time || '10m' }}
  NIGHTLY_SEED: ${{ inputs.seed || github.run_id }}
  NIGHTLY_COMPARE: torch
  # Each has a store of its own: what a newer release has fixed would come back the next night.
  RELEASES: ${{ (inputs.latest || github.event.schedule == '17 2 * * 0') && 'latest' || 'pinned' }}
  SETUP_OPTIONS: ${{ (inputs.latest || github.event.schedule == '17 2 * * 0') && '--latest' || '--python .venv' }}
  UV_TORCH_BACKEND: cpu # no CUDA wheels
  # The pins of ci/known.toml are those for this version.
  PYTHON_VERSION: "3.11"
  # The cache entry that every job of every attempt starts from. A re-run that began with its
  # first attempt's store would find nothing new in it, and turn a red night green.
  START: poolfuzz-start-${{ github.run_id }}-store

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      backends: ${{ steps.list.outputs.backends }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - run: make host
      - id: list
        run: |
          names=$(ci/nightly.sh backends) # on a line of its own, so that a failure stops the job
          echo "backends=$(jq -Rnc '[inputs]' <<<"$names")" >> "$GITHUB_OUTPUT"
      # The first attempt finds the newest night's store, and keeps it as this run's start.
      - id: start
        uses: actions/cache/restore@v6
        with:
          path: nightly/store
          key: ${{ env.START }}
          restore-keys: poolfuzz-${{ env.RELEASES }}-
      - name: Make sure that the store is of an earlier night
        if: steps.start.outputs.cache-hit != 'true'
        run: |
          IFS=- read -r _ _ run _ <<<"$FOUND"
          if ((${run:-0} >= GITHUB_RUN_ID)); then
            echo "::error::The store that this run should start from is gone. Start a new run."
            exit 1
          fi
          mkdir -p nightly/store # the first night starts from an empty one
        env:
          FOUND: ${{ steps.start.outputs.cache-matched-key }}
      - uses: actions/cache/save@v6
        if: steps.start.outputs.cache-hit != 'true'
        with:
          path: nightly/store
          key: ${{ env.START }}
      # GitHub drops a cache that is unused for a week. This overwrites the store, so it is last.
      - uses: actions/cache/restore@v6
        with:
          path: nightly/store
          key: poolfuzz-latest-

  shard:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        backend: ${{ fromJSON(needs.plan.outputs.backends) }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - run: make host
      - run: .venv/bin/poolfuzz setup "$BACKEND" $SETUP_OPTIONS
        env:
          BACKEND: ${{ matrix.backend }}
      - uses: actions/cache/restore@v6
        with:
          path: nightly/store
          key: ${{ env.START }}
          fail-on-cache-miss: true
      - run: ci/nightly.sh shard "$BACKEND"
        timeout-minutes: 270 # before the job's own limit, so that the store is still uploaded
        env:
          BACKEND: ${{ matrix.backend }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.backend }}
          # The wildcard keeps the backend's folder in the artifact.
          path: nightly/shards/*
          overwrite: true
          retention-days: 7

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - run: make host
      - run: .venv/bin/poolfuzz setup $NIGHTLY_COMPARE $SETUP_OPTIONS
      - uses: actions/cache/restore@v6
        with:
          path: nightly/store
          key: ${{ env.START }}
          fail-on-cache-miss: true
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: nightly/shards
          merge-multiple: true
      - id: merge
        run: ci/nightly.sh merge
        timeout-minutes: 90
      # The next night takes the store that was saved last. The re-run of an old night must not
      # save one, or what the nights since have found would be lost.
      - id: newest
        if: always()
        uses: actions/cache/restore@v6
        with:
          path: nightly/store
          key: poolfuzz-${{ env.RELEASES }}-
          lookup-only: true
      - id: order
        name: See whether a later night has saved its store
        if: always()
        run: |
          IFS=- read -r _ _ run _ <<<"$FOUND"
          if ((${run:-0} <= GITHUB_RUN_ID)); then echo newest=true >> "$GITHUB_OUTPUT"; fi
        env:
          FOUND: ${{ steps.newest.outputs.cache-matched-key }}
      - uses: actions/cache/save@v6
        if: always() && steps.merge.outcome != 'skipped' && steps.order.outputs.newest == 'true'
        with:
          path: nightly/store
          key: poolfuzz-${{ env.RELEASES }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: poolfuzz-nightly
          path: |
            nightly/report
            nightly/store
          overwrite: true
      # GitHub drops a summary of more than 1 MiB altogether.
      - run: head -c 1000000 nightly/report/summary.md >> "$GITHUB_STEP_SUMMARY"
        if: ${{ always() && hashFiles('nightly/report/summary.md') != '' }}
