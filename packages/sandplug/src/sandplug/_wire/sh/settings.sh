# The record of workdir and env that lets another process attach. It is kept in several places,
# because commands clear temporary folders and some services drop them on pause.
. ./paged.sh
. ./payload.sh
. ./paths.sh

# Makes the working directory and prints it. The payload, if any, is the record for sandbox $1.
prepare() {
  locate "$workdir/"
  make_parents
  enter "$workdir"
  printf %s "$PWD"
  [ "$length" -gt 0 ] || return 0
  umask 077
  saved=
  for base in /var/tmp /tmp "$HOME"; do
    case $base/ in "$workdir"/*) continue ;; esac
    record=$base/.sandplug-settings.$1
    [ -w "$base" ] || continue
    if [ "$saved" ]; then cp "$saved" "$record"; else receive "$record" && saved=$record; fi
  done
  [ "$saved" ] || fail ENOSTATE
}

# Fields: the default working directory, and the record if there is one. With $2, its path instead.
restore() {
  printf %s "$workdir"
  next_field
  for base in /var/tmp /tmp "$HOME"; do
    record=$base/.sandplug-settings.$1
    [ -O "$record" ] || continue
    if [ "$2" ]; then printf %s "$record"; else head -c 4000000 "$record"; fi && break
  done
  return 0
}
