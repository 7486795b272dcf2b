# Reports "UID GID" for the user $1, which is a name or a number, perhaps with ":group".

PATH=/usr/bin:/bin:$PATH
user=${1%%:*} group=${1#*:}
case $user in *[!0-9]*) uid=$(id -u "$user") || exit ;; *) uid=$user ;; esac
case $1 in
  *:*[!0-9]*) gid=$(awk -F: -v name="$group" '$1 == name "" { print $3; exit }' /etc/group) ;;
  *:*) gid=$group ;;
  *) gid=$(id -g "$user") ;;
esac
[ "$gid" ] && echo "$uid $gid" >/dev/termination-log
