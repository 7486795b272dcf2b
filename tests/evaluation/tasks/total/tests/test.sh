#!/bin/sh
check() { if eval "$2" >&2; then printf '"%s": 1' "$1"; else printf '"%s": 0' "$1"; fi; }
cat >/logs/verifier/reward.json <<END
{
  $(check reward '[ "$(cat /tmp/total.txt)" = "42 km" ]'),
  $(check user '[ "$(stat -c %U /tmp/total.txt) $(id -u)" = "agent 0" ]'),
  $(check offline '! wget -qO- http://api.test'),
  $(check memory '! awk "BEGIN { s = \"x\"; while (length(s) < 5e8) s = s s }"')
}
END
