payload() {
  case $source in
    stdin) cat ;;
    /*) find "$source" -name 'piece.*' | sort | while read -r piece; do cat "$piece" || exit; done ;;
    *) printf %s "${source#=}" | base64 -d ;;
  esac
}

# Saves the payload as $1. One that came inside the command cannot have been cut short.
receive() {
  payload >"$1" || exit
  case $source in
    =*) ;;
    *) [ "$(wc -c <"$1")" -eq "$length" ] || fail EPROTO ;;
  esac
}
