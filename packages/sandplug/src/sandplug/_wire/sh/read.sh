. ./paged.sh
. ./paths.sh

# A small file goes whole, which is quicker than starting the tools that cut out a page.
read_text() {
  locate "$1"
  if [ -z "$raw$again" ] && [ -f "$path" ] && can_read "$path"; then
    body=$({ head -c "$(($4 + 100))" "$path" && printf '\n%s\n0 ' "$token"; } 2>/dev/null | base64)
    [ "${#body}" -gt "$(($4 * 77 / 57))" ] || {
      frame "${#body}"
      return
    }
  fi
  paged read_page "$@"
}

# Fields: the whole file, if it is small. Otherwise its start, its line and byte counts, its last
# byte, and at most $5 bytes of the $3 lines from line $2 on.
read_page() {
  need_file "$1"
  if [ "$raw" ]; then
    # POSIX fixes the form of dd's count: here no whole block, and at most one part of a block.
    { copied=$(dd if="$path" bs="$4" count=2 2>&1 >&4); } 4>&1 || { echo "$copied" >&2 && exit 1; }
    case $copied in '0+'[01]' '*) return ;; esac
    next_field
  fi
  counts=$(wc -lc <"$path") || exit
  if [ -z "$raw" ]; then
    [ "${counts##* }" -gt "$4" ] || { head -c "$5" "$path"; return; }
    head -c 1024 "$path" || exit
    next_field
  fi
  printf %s "$counts"
  next_field
  tail -c 1 "$path" || exit
  next_field
  # Those upstream of a head are cut off by design; the client checks the page by the counts.
  { tail -n "+$2" "$path" | head -c "$5"; } 2>/dev/null | head -n "$3"
}
