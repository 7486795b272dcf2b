# How far a session's sandbox has been prepared, for a lease that finds it in a listing.
# The note is kept in two places, because commands clear temporary folders and some services drop
# them on pause. $1 names the sandbox, so that one made from a snapshot starts without a note.

write_note() {
  for base in "${TMPDIR:-/tmp}" "$HOME"; do
    case $base/ in "$workdir"/* | [!/]* | /) continue ;; esac
    echo "$2" >>"$base/.sandplug-session.$1"
  done 2>/dev/null
  return 0
}

read_notes() {
  for base in "${TMPDIR:-/tmp}" "$HOME"; do
    head -c 400 "$base/.sandplug-session.$1"
  done 2>/dev/null
  return 0
}
