# Readies a sandbox for the option "user".
. ./once.sh
. ./paged.sh
. ./users.sh

# Prints "same", "other", or why there is no such user.
compare_user() {
  if ! resolve_user "$1"; then
    printf %s "$refusal"
  elif is_resolved_user; then
    printf same
  else
    printf other
  fi
}

# Gives an empty working directory to the user $1. One with content keeps its owner.
hand_over() {
  resolve_user "$1" && [ -z "$(ls -A "$workdir")" ] || return 0
  chown "$uid:$gid" "$workdir" 2>/dev/null || sudo -n chown "$uid:$gid" "$workdir" 2>/dev/null || :
}

own_ids() { printf %s "$(id -u):$(id -g)"; }

# Makes a missing working directory for the user $1.
make_for() {
  [ ! -e "$workdir" ] && mkdir -p "$workdir" && hand_over "$1"
  return 0
}

# Prints the working directory, or the home if only that can be written to.
choose_workdir() {
  if [ ! -w "$workdir" ] && [ -w "$HOME" ]; then printf %s "$HOME"; else printf %s "$workdir"; fi
}
