payload() {
  case $source in
    stdin) cat ;;
    /*) find "$source" -name 'piece.*' -print0 | sort -z | xargs -0r cat ;;
    =*) printf %s "${source#?}" | base64 -d ;;
    %*) printf %b "${source#?}" ;;
    *) printf %s "${source#?}" ;;
  esac
}

is_inline_text() { case $source in +*) ;; *) return 1 ;; esac; }

# Saves the payload as $1.
receive() {
  case $source in
    =) true >"$1" || exit ;;
    # When printf fails it may not say why, so cat gets a try.
    [+%]*) { payload >"$1"; } 2>/dev/null || payload | cat >"$1" || exit ;;
    *)
      # BusyBox's base64 would not report a full disk.
      if [ "$source" = stdin ]; then cat >"$1"; else payload | cat >"$1"; fi || exit
      [ "$(wc -c <"$1")" -eq "$length" ] || fail EPROTO
      ;;
  esac
}
