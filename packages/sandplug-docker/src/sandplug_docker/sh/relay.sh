# Joins standard input and output to a port in the container, until either side closes.
#   $1  the port

if command -v bash >/dev/null; then
  # shellcheck disable=SC2016
  exec bash -c '
    exec 3<>"/dev/tcp/localhost/$1" || exit
    cat <&3 &
    reader=$!
    cat <&0 >&3 &
    wait -n
    kill "$reader" "$!"' bash "$1"
fi
exec nc 127.0.0.1 "$1"
