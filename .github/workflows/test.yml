name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", kernel-timestamps: "1"}
          - {python: "3.13", kernel-timestamps: "1"}
          - {python: "3.13", kernel-timestamps: "0"}  # as on macOS
    env:
      TOKENDYNO_KERNEL_TIMESTAMPS: ${{ matrix.kernel-timestamps }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make lint
      - run: make test
