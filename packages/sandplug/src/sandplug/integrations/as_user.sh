#!/bin/sh
# Run by root, as: sh -c SCRIPT sh USER [NAME=VALUE...] PROGRAM [ARGUMENT...]
# Until the switch, nothing comes from a PATH that another user may write to.
user=$1 given_path=$PATH PATH=/usr/sbin:/usr/bin:/sbin:/bin found=
shift
while IFS=: read -r name _ uid gid _ home _; do
  if [ "$user" = "$name" ] || [ "$user" = "$uid" ]; then
    found=1
    break
  fi
done </etc/passwd
if [ -z "$found" ]; then
  printf 'The sandbox has no user %s.\n' "$user" >&2
  exit 125
fi
set -- "$(command -v env)" "PATH=$given_path" "HOME=$home" "USER=$name" "LOGNAME=$name" "$@"
# BusyBox's setpriv cannot change the user.
if setpriv --reuid=0 true 2>/dev/null; then
  exec setpriv --reuid="$uid" --regid="$gid" --init-groups -- "$@"
fi
# shellcheck disable=SC2016
exec su -s /bin/sh -c 'exec "$0" "$@"' -- "$name" "$@"
