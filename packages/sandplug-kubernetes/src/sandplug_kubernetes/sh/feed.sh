# Runs a command that comes on standard input: arguments would stand in a URL, and so in audit logs.
# head may read ahead, so the client sends the command's own input only after our first byte.
#   $1  bytes of command    $2  bytes of input

tool() { PATH=$PATH:/usr/bin:/bin "$@"; }

command=$(tool head -c "$1")
printf .
[ "$2" != 0 ] || exec /bin/sh -c "$command" </dev/null
tool head -c "$2" | {
  /bin/sh -c "$command"
  tool cat >/dev/null
}
