# Searches files for lines.
#   flags, pattern  grep's; the flags are one on each line
#   lines, limit    the most lines and bytes to print
#   labeller        the program in grep.awk
#   start           the folder that the first selection starts in
#   recursive       options by which grep itself selects the same files, one on each line
#   ripgrep         options by which rg makes the same search, likewise
# With either of the last two, the records come in any order.
. ./paged.sh
. ./paths.sh
. ./unusual_text.sh

# Searches $1; the other arguments are selections for find.
# Fields: the folder, "path NUL line:text" records, and "path//" lines for the client to search.
search() {
  need_path "$1"
  shift
  only=
  if [ -d "$path" ]; then
    enter "$path"
    can_read . || fail EACCES
  else
    need_file "$path"
    only=.//${path##*/} recursive='' ripgrep=''
    enter "${path%/*}/"
  fi
  printf %s "$PWD"
  next_field
  set -f
  IFS=$newline unusual='' more_tests=''
  if [ "$recursive" ] && ! is_there "$start"; then
    :
  elif [ "$ripgrep" ] && PATH=${PATH%:/usr/bin:/bin} command -v rg >/dev/null; then
    matches_by_ripgrep | head -c "$limit"
  else
    matches "$@" | head -c "$limit" &
    find_unusual_files "$@"
    wait
  fi
  next_field
  printf '%.65536s\n' "$unusual"
}

# It reads UTF-16 itself, and says where the first NUL of a matching file is.
# shellcheck disable=SC2086
matches_by_ripgrep() {
  rg --no-config -uuu -Hn0 -m "$lines" $ripgrep "$start" || [ $? = 1 ] || echo "rg failed" >&2
}

# shellcheck disable=SC2086
matches() {
  if [ "$recursive" ]; then
    grep $recursive -IHnZ $flags -m "$lines" -e "$pattern" "$start"
    [ $? != 2 ] || has_gnu_grep && return
    forget_complaints
  fi
  files "$@" | sort -zu | search_each | head -n "$lines"
}

files() { for selection; do eval "selected_files $selection $more_tests"; done; }

selected_files() {
  from=$1 depth=$2
  shift 2
  if [ "$only" ]; then
    find -H "$only" "$@" -print0
  elif is_there "$from"; then
    find "$from" -maxdepth "$depth" "$@" -type f -print0
  fi
}

# BusyBox's grep can neither end a name with NUL nor skip binary files.
# shellcheck disable=SC2120
has_gnu_grep() { echo | grep -qIZ "$@" '' 2>/dev/null; }

# With BusyBox a record is "/path//line:text". Once head has had enough, the signal stops xargs.
# shellcheck disable=SC2016,SC2086
search_each() {
  if has_gnu_grep; then
    xargs -0r grep -IHnZ $flags -m "$lines" -e "$pattern" -- | cut -b 1-12288
  else
    xargs -0r -n 256 sh -c 'flags=$0 lines=$1 pattern=$2 labeller=$3 token=$4
    shift 4
    grep -q $flags -e "$pattern" "$@" || exit 0
    { head -vc 32768 "$@" 2>/dev/null | tr "\000\001" "\001\002"
      printf "\n%s\n" "$token"
      grep -Hn $flags -m "$lines" -e "$pattern" "$@" | cut -b 1-16384
    } | awk -v token="$token" "$labeller" "$@" || kill -PIPE $$' \
      "$flags" "$lines" "$pattern" "$labeller" "$token"
  fi
}
