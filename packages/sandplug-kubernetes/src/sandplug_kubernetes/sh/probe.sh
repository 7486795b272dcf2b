# Prints each "HOST,PORT" of its arguments that takes a TCP connection, and then "done".
# Without arguments it tries what any pod can usually reach: the API's service and the name server.

PATH=/usr/bin:/bin:$PATH
if command -v bash >/dev/null; then
  # shellcheck disable=SC2016
  connect() { timeout 3 bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$1" "$2"; }
elif command -v nc >/dev/null; then
  connect() { nc -w 3 "$1" "$2" </dev/null >/dev/null; }
else
  echo no-tool
  exit
fi
if [ $# = 0 ]; then
  set -- "$KUBERNETES_SERVICE_HOST,$KUBERNETES_SERVICE_PORT"
  while read -r kind address _; do
    [ "$kind" != nameserver ] || set -- "$1" "$address,53"
  done </etc/resolv.conf
fi
for target; do
  # A name server on the pod or on its node is exempt from policies.
  case $target in 127.* | 169.254.* | ::1,*) continue ;; esac
  connect "${target%,*}" "${target#*,}" && echo "$target" &
done
wait
echo "done"
