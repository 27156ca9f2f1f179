#!/bin/sh
# A deployment of three steps under one lock. In a CI system each step can be a job on
# another machine: pass the handle on, or use `acquire --as` with the pipeline's id.
#
# Usage: deploy.sh [BUILD [MIGRATE [SWITCH]]], each a shell command. REDLOCK_NODES lists the nodes.
set -eu

# Nothing renews the lock during the first two steps, so the TTL must cover them.
handle=$(redlock acquire --ttl 30m --label "deploy.sh $$" deploy)
trap 'redlock release deploy "$handle"' EXIT # A step that fails must not keep the lock.

sh -c "${1:-echo building}"
sh -c "${2:-echo migrating}"

# The last step starts only if the lock is still ours. It is renewed while the step runs, and then
# released. If this machine dies, the lock is now free after 30 s, and not after 30 minutes.
trap 'redlock release deploy "$handle" 2>/dev/null || true' EXIT # For a step that cannot start.
redlock run --resume "$handle" deploy -- sh -c "${3:-echo switching, with fence \$REDLOCK_FENCE}"
