payload() {
  case $source in
    stdin) cat ;;
    /*) find "$source" -name 'piece.*' | sort | while read -r piece; do cat "$piece" || exit; done ;;
    =*) printf %s "${source#?}" | base64 -d ;;
    *) printf %s "${source#?}" ;;
  esac
}

# Saves the payload as $1. One that came inside the command cannot have been cut short.
receive() {
  case $source in
    # When printf fails it may not say why, so cat gets a try.
    +*) { payload >"$1"; } 2>/dev/null || payload | cat >"$1" || exit ;;
    =*) payload >"$1" || exit ;;
    *)
      payload >"$1" || exit
      [ "$(wc -c <"$1")" -eq "$length" ] || fail EPROTO
      ;;
  esac
}
