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
  check:
    name: ${{ matrix.session }}, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        # lint includes the types.
        session: [lint, tests, simulate, package]
        # The oldest that is supported, and the image's.
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install -c constraints.txt nox
      - if: matrix.session == 'tests'
        name: Install promtool
        run: sudo apt-get update && sudo apt-get install -y --no-install-recommends prometheus
      - run: nox -s ${{ matrix.session }}

  lab:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the upgrade tests run the last release
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -c constraints.txt nox
      - name: Install the lab's tools
        run: |
          sudo apt-get update
          sudo apt-get install -y conntrack debian-archive-keyring ipset iptables ipvsadm \
            mmdebstrap nftables "linux-modules-extra-$(uname -r)"
          sudo modprobe --all br_netfilter dummy ip_vs sctp
      # The runner's conda installs etcd and Kubernetes. Its kernel has IPVS, so no VM starts.
      - run: sudo env "PATH=$PATH:$CONDA/bin" CI=true nox -s e2e e2e_vm

  windows:
    runs-on: ${{ matrix.image }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        image: [windows-2022, windows-2025]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -c constraints.txt -e ".[simulator,test]"
      - name: The unit tests that need nothing of Linux
        run: >-
          pytest tests/contracts/test_hns.py tests/proxy/kernel/test_hns_wire.py
          tests/proxy/backends/kernelspace tests/proxy/plan
          tests/proxy/status/test_metrics.py tests/proxy/status/test_pages.py
          tests/proxy/status/test_server.py tests/simulator/diff tests/simulator/test_windows.py
      # Last, since its overlay network may interrupt the runner's own connection.
      - name: The contract, against the runner's own HNS
        run: pytest -m hns tests/contracts/test_hns.py

  kind:
    # The runner has Docker, kind, kubectl and helm.
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -c constraints.txt nox
      - run: nox -s e2e_kind
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kind-logs
          path: build/kind-logs
