version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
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
    depguard:
      rules:
        pure: # The rules that can be tested alone.
          list-mode: strict
          files: ["**/internal/claim/*.go", "**/internal/hashslot/*.go", "**/internal/wire/*.go", "**/internal/lab/history/*.go", "!$test"]
          deny:
            - {pkg: context, desc: a pure package does no I/O and takes no lock}
            - {pkg: log, desc: a pure package does no I/O and takes no lock}
            - {pkg: net, desc: a pure package does no I/O and takes no lock}
            - {pkg: os, desc: a pure package does no I/O and takes no lock}
            - {pkg: sync, desc: a pure package does no I/O and takes no lock}
          allow:
            - $gostd
            - github.com/redlock/redlock/internal/hashslot
        node: # It knows nothing of locks.
          list-mode: strict
          files: ["**/internal/node/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/gomodule/redigo
            - github.com/redlock/redlock/internal/hashslot
        voter: # One vote.
          list-mode: strict
          files: ["**/internal/voter/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/gomodule/redigo
            - github.com/redlock/redlock/internal/claim
            - github.com/redlock/redlock/internal/hashslot
            - github.com/redlock/redlock/internal/node
            - github.com/redlock/redlock/internal/wire
        call: # It knows nothing of the API.
          list-mode: strict
          files: ["**/internal/call/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/redlock/redlock/internal
        panel: # Nothing below the client reaches up to it.
          list-mode: strict
          files: ["**/internal/panel/*.go", "**/internal/watchdog/*.go", "**/internal/line/*.go", "!$test"]
          allow:
            - $gostd
            - github.com/redlock/redlock/internal/claim
            - github.com/redlock/redlock/internal/node
            - github.com/redlock/redlock/internal/voter
            - github.com/redlock/redlock/internal/wire
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      # Black-box tests are written in the harness's words, and its steps take t first.
      - path: ^(test/|cluster_test\.go|internal/lab/harness/)
        text: dot.imports|context-as-argument
formatters:
  enable:
    - gofmt
