# Finds a user, and runs a program as that user.

# Sets $uid, $gid, $login and $home for $1, which is a name or uid, perhaps with ":group".
resolve_user() {
  uid=${1%%:*} gid=0 login='' home=/ group=
  case $1 in *:*) group=${1#*:} ;; esac
  while IFS=: read -r entry _ number primary _ folder _; do
    [ "$uid" = "$entry" ] || [ "$uid" = "$number" ] || continue
    uid=$number gid=$primary login=$entry home=$folder
    break
  done 2>/dev/null </etc/passwd
  case $uid in *[!0-9]*) refusal="the sandbox has no user $uid" && return 1 ;; esac
  [ "$group" ] || return 0
  gid=$group
  while IFS=: read -r entry _ number _; do
    [ "$group" != "$entry" ] || gid=$number
  done 2>/dev/null </etc/group
  case $gid in *[!0-9]*) refusal="the sandbox has no group $gid" && return 1 ;; esac
}

is_resolved_user() { [ "$(id -u)" = "$uid" ] && { [ -z "$group" ] || [ "$(id -g)" = "$gid" ]; }; }

# The marker is put together here, so that a transport which echoes the command shows none.
refuse() {
  printf '\nsandplug-%s: %s\n' refused "$refusal"
  exit 126
}

# Runs "$2" and the rest as the user $1. Until then, nothing comes from a PATH that others can fill.
run_as() {
  given_path=$PATH PATH=/usr/sbin:/usr/bin:/sbin:/bin
  resolve_user "$1" || refuse
  shift
  ! is_resolved_user || { PATH=$given_path && exec "$@"; }
  set -- "$(command -v env)" "PATH=$given_path" "HOME=$home" "USER=$login" "LOGNAME=$login" "$@"
  groups=--clear-groups
  [ -z "$login" ] || groups=--init-groups
  # Each way is tried out first: BusyBox's setpriv cannot change the user, and root may lack the right.
  if setpriv --reuid="$uid" --regid="$gid" "$groups" true </dev/null >/dev/null 2>&1; then
    exec setpriv --reuid="$uid" --regid="$gid" "$groups" -- "$@"
  elif [ "$(id -u)$group" = 0 ] && su -s /bin/sh -c true -- "$login" </dev/null >/dev/null 2>&1; then
    # shellcheck disable=SC2016
    exec su -s /bin/sh -c 'exec "$0" "$@"' -- "$login" "$@"
  elif sudo -nE -u "#$uid" ${group:+-g "#$gid"} true </dev/null >/dev/null 2>&1; then
    exec sudo -nE -u "#$uid" ${group:+-g "#$gid"} -- "$@"
  fi
  refusal="uid $(id -u) cannot become uid $uid here, which takes root with setpriv or su, or sudo"
  refuse
}
