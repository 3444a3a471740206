#!/bin/sh
# Runs a few real tasks on a private broker, which it removes afterwards.
PITASKS_HOME=$(mktemp -d)
export PITASKS_HOME
unset PITASKS_URL PITASKS_SESSION PITASKS_ON
trap 'pitasks down --force >/dev/null 2>&1; rm -rf "$PITASKS_HOME"' EXIT
set -e

say() { printf '\n# %s\n' "$1"; }

say 'Each launch returns an id at once.'
build=$(pitasks run --name build -- 'sleep 1; echo built')
echo "$build"
pitasks run --name tests --after "$build" -- 'echo 12 passed'
pitasks run --name lint -- 'echo "app.py:3: unused import"; exit 1'
pitasks run --name stuck --timeout 2s -- 'echo connecting; sleep 600'
server=$(pitasks run --name server --persistent -- 'sleep 600 & setsid sleep 600 & echo listening; wait')
echo "$server"

say 'pitasks ps'
pitasks ps

say 'pitasks wait: every result that is owed, and the exit code of the first failure.'
pitasks wait || echo "exit code $?"

say 'pitasks kill stops the whole process tree.'
pitasks kill "$server"
pitasks wait "$server" || echo "exit code $?"

say 'pitasks inbox: nothing comes a second time.'
pitasks inbox
