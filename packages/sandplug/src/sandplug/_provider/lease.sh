#!/bin/sh
# Usage: MARKER SECONDS PROGRAM...
# Becomes the program, and ends its input once its client has stopped removing the marker. It is the
# client that removes, so a command that empties /tmp ends no stream.
#
# Input passes through a relay that can be killed, as a signal would not reach the program's
# children. A terminal is hung up instead.
marker=$1 seconds=$2 pipe=
shift 2

# Only a process that still has the expected parent is signalled: a pid may have passed to another.
is_child() { read -r _ _ _ parent _ <"/proc/$1/stat" && [ "$parent" = "$2" ]; }

[ -t 0 ] || ! mkfifo -m 600 "$marker.in" 2>/dev/null || pipe=$marker.in
exec 3<&0
(
  asked='' relay=''
  trap 'asked=1' USR1
  if [ "$pipe" ]; then
    cat <&3 >"$pipe" &
    relay=$!
  fi
  exec 3<&-
  read -r own _ </proc/self/stat && echo "$own" >"$marker.pid"
  while is_child self $$; do
    if [ "$asked" ] || [ -e "$marker" ]; then
      [ "$relay" ] || kill -HUP $$
      break
    fi
    true >"$marker"
    sleep "$seconds" &
    wait $!
    case $? in
      0) ;;
      126 | 127) relay='' && break ;; # With no sleep there is no lease, and the stream stays.
      *) rm -f "$marker" ;;           # Somebody cut the wait short, which is no lapse.
    esac
  done
  rm -f "$marker" "$marker.pid"
  [ "$relay" ] && is_child "$relay" "$own" && kill "$relay"
) </dev/null >/dev/null 2>&1 &
exec 3<&-
if [ "$pipe" ]; then
  exec <"$pipe"
  rm -f "$pipe"
fi
exec "$@"
