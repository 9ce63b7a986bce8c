name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tox:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          # The last is the default, for the environments that name no Python.
          python-version: |
            3.14
            3.13
            3.12
            3.11
      # It installs oclgrind and Chromium if they are missing. Here a missing Python is an error.
      - run: .ci/run --skip-missing-interpreters false
