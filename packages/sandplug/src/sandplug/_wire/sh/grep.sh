# Searches files for lines.
#   flags, pattern  grep's
#   lines, limit    the most lines and bytes to print
#   start, depth    find's
#   recursive       options by which grep itself selects the same files, one on each line
#   ripgrep         options by which rg makes the same search, likewise
# With either of the last two, the records come in any order.
. ./paged.sh
. ./paths.sh
. ./unusual_text.sh

# Searches $1; the other arguments are tests for find.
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
  IFS=$newline odd=
  if [ -z "$only" ] && ! is_there "$start"; then
    :
  elif [ "$ripgrep" ] && PATH=${PATH%:/usr/bin:/bin} command -v rg >/dev/null; then
    matches_by_ripgrep | head -c "$limit"
  else
    matches "$@" | head -c "$limit" &
    find_odd_files "$@" 2>/dev/null
    wait
  fi
  next_field
  printf '%.65536s\n' "$odd"
}

# It reads UTF-16 itself, and says where the first NUL of a matching file is.
# shellcheck disable=SC2086
matches_by_ripgrep() {
  rg --no-config -uuu -Hn0 -m "$lines" $ripgrep "$start" || [ $? = 1 ] || echo "rg failed" >&2
}

# shellcheck disable=SC2086
matches() {
  if [ "$recursive" ]; then
    grep $recursive -IHnZ "$flags" -m "$lines" -e "$pattern" "$start"
    [ $? != 2 ] || has_gnu_grep && return
    forget_complaints
  fi
  files "$@" | sort -z | search_each | head -n "$lines"
}

files() {
  if [ "$only" ]; then
    find -H "$only" "$@" -print0
  else
    find "$start" -maxdepth "$depth" "$@" -type f -print0
  fi
}

# BusyBox's grep can neither end a name with NUL nor skip binary files.
# shellcheck disable=SC2120
has_gnu_grep() { echo | grep -qIZ "$@" '' 2>/dev/null; }

# shellcheck disable=SC2016
search_each() {
  if has_gnu_grep; then
    xargs -0r grep -IHnZ "$flags" -m "$lines" -e "$pattern" -- | cut -b 1-12288
  else
    xargs -0r sh -c 'flags=$0 lines=$1 pattern=$2
    shift 2
    [ "$(grep -l "$flags" -e "$pattern" -- "$@")" ] || exit 0
    for file; do
      grep -q "$flags" -e "$pattern" "$file" 2>/dev/null || continue
      [ "$(head -c 32768 "$file" | tr -dc "\000" | wc -c)" = 0 ] || continue
      grep -n "$flags" -m "$lines" -e "$pattern" "$file" | cut -b 1-12288 |
        while IFS= read -r match; do printf "%s\0%s\n" "$file" "$match"; done
    done' "$flags" "$lines" "$pattern"
  fi
}
