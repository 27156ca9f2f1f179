version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Black-box tests are written in the harness's words, and its steps take t first.
      - path: ^(test/|cluster_test\.go|internal/harness/)
        text: dot.imports|context-as-argument
formatters:
  enable:
    - gofmt
