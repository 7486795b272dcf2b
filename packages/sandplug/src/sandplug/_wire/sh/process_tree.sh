# Which processes belong to a command, and how they are waited for and ended.
# A command leads a session, and carries a marker in the variable SANDPLUG_JOB.

# Kills the command with the leader $1, which is empty once that has exited, and the marker $2.
# Its processes are frozen until no new one turns up, so that none can fork its way out.
kill_tree() {
  victims='' rounds=0
  while found=$(relatives "$1" "$2") && [ "$found" ] && [ "$((rounds += 1))" -le 50 ]; do
    # shellcheck disable=SC2086
    kill -STOP $found
    victims="$victims $found"
  done
  # shellcheck disable=SC2086
  kill -9 $victims ${1:+"-$1" "$1"}
  return 0
}

# Not -F, with which BusyBox stops at the first NUL.
marked() { grep -l "SANDPLUG_JOB=$1" /proc/[0-9]*/environ | tr -c 0-9 ' '; }

# Prints those that carry the marker, and all that share a session with one or descend from one,
# less those in $victims.
relatives() {
  cat /proc/[0-9]*/stat | awk -v seeds="$1 $(marked "$2")" -v known="$victims" '
    { pid = $1; sub(/.*\) /, ""); parent[pid] = $2; session[pid] = $4 }
    END {
      for (n = split(seeds known, list); n; n--) ours[list[n]] = 1
      do {
        grown = 0
        for (pid in parent)
          if (!(pid in ours) && (parent[pid] in ours || session[pid] in ours))
            grown = ours[pid] = 1
      } while (grown)
      for (n = split(known, list); n; n--) delete parent[list[n]]
      for (pid in parent) if (pid in ours) printf "%s ", pid
    }'
}

# A shell does not wait for the tee of `exec > >(tee log)`, which still holds the command's output.
# This waits up to 2 s for such filters with the marker $1, once their leader has exited.
# A background job may feed a filter for ever. Beside one, a filter that is asleep has caught up.
await_filters() {
  rounds=0 calm=0
  while [ "$((rounds += 1))" -le 200 ]; do
    # Field 31 holds the ignored signals. A job started with "&" ignores SIGINT, and a filter not.
    members=$(cat /proc/[0-9]*/stat | awk -v marked=" $(marked "$1") " '
      { pid = $1; shell = /^[0-9]+ \(bash\)/; sub(/.*\) /, "") }
      index(marked, " " pid " ") { print pid ":" $1 ":" shell ":" substr($31, length($31) - 1) % 4 }')
    filters='' jobs=''
    for member in $members; do
      case $member in
        *:[23]) jobs=1 ;;
        *:R:1:?) filters=${filters}R ;; # Just forked, and not yet connected to its pipe.
        *) if [ -p "/proc/${member%%:*}/fd/0" ]; then filters=$filters$member; else jobs=1; fi ;;
      esac
    done
    case $jobs,$filters in
      *,) break ;;
      ,* | *[RD]*) calm=0 ;;
      *) [ "$((calm += 1))" -lt 3 ] || break ;;
    esac
    sleep 0.01
  done
}
