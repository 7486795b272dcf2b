# Gives a command its input by length, as TLS and named pipes cannot close one direction alone.
# tail holds the output back until all input is in, so the client can write first and then read.
#   $1  the command    $2  bytes of input    $3  the most bytes of output

tool() { PATH=$PATH:/usr/bin:/bin "$@"; }

tool head -c "$2" | {
  /bin/sh -c "$1"
  tool cat >/dev/null
} | tool tail -c "$3"
