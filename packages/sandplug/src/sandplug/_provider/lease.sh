#!/bin/sh
# Usage: MARKER SECONDS PROGRAM...
# Becomes the program, and hangs it up once its client has stopped removing the marker. It is the
# client that removes, so a command that empties /tmp ends no stream.
marker=$1 seconds=$2
shift 2
(
  asked=
  trap 'asked=1' USR1
  read -r own _ </proc/self/stat && echo "$own" >"$marker.pid"
  # A program that has ended is no longer our parent, and its pid may be another's by now.
  while read -r _ _ _ parent _ </proc/self/stat && [ "$parent" = $$ ]; do
    if [ -n "$asked" ] || [ -e "$marker" ]; then
      kill -HUP $$
      break
    fi
    true >"$marker"
    sleep "$seconds" &
    wait $! || [ -n "$asked" ] || break
  done
  rm -f "$marker" "$marker.pid"
) </dev/null >/dev/null 2>&1 &
exec "$@"
