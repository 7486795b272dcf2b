# Every request starts with this. The client has assigned the request's variables above it.
#   token    unique to the request; marks its frame and separates the fields of its reply
#   workdir  empty until the client has learnt where the transport's commands start
#   source   where the payload is: "stdin", a folder of staged pieces, "=base64", "+text" or
#            "%text" with escapes

export LC_ALL=C PATH="$PATH:/usr/bin:/bin"
unset CDPATH GREP_OPTIONS POSIXLY_CORRECT TAR_OPTIONS
workdir=${workdir:-$PWD} newline='
'

fail() {
  printf '\nerrno:%s\n' "$1" >&2
  exit 1
}

next_field() { printf '\n%s\n' "$token"; }

# The last field of every body is the exit code and whatever went to stderr.
answer() {
  { complaint=$("$@" 2>&1 >&3 3>&-); } 3>&1
  printf '\n%s\n%s %.1500s' "$token" "$?" "${complaint##*errno:forget}"
}

# Drops what has gone to stderr so far, before another way is tried.
forget_complaints() { printf errno:forget >&2; }

# Sends $body under the header $1. The markers are put together here, so a transport that echoes
# the command shows none. No body is empty, so base64 is then asked what is wrong.
frame() {
  [ "${1%% *}" != 0 ] || base64 </dev/null 2>&1
  printf '\n<%s %s\n%s\n%s>\n' "$token" "$1" "$body" "$token"
}

# Text that any transport carries needs no base64. A repeat takes no such short cut.
send_as_text() {
  [ -z "$again" ] && [ "${#body}" -le "$((window / 2))" ] || return
  case $body in *[!\ -~"$newline"]*) return 1 ;; esac
  frame "text ${#body}"
}

# Replies with what a command prints. The frame states its length, in base64 characters.
reply() {
  if [ "$raw" ]; then
    printf '\n<%s raw\n' "$token"
    answer "$@"
    printf '\n%s>\n' "$token"
  else
    body=$(answer "$@" | base64)
    frame "${#body}"
  fi
}
