. ./paged.sh
. ./paths.sh

# Fields: the folder, "path NUL line:text" records, and "path//" lines for the client to search.
# What follows the eighth argument is tests for find. With $6 the records may be in any order,
# and it holds the options, one on each line, by which grep selects the same files.
search() {
  need_path "$1"
  flags=$2 pattern=$3 lines=$4 limit=$5 unordered=$6 start=$7 depth=$8 only=
  shift 8
  if [ -d "$path" ]; then
    enter "$path"
    can_read . || fail EACCES
  else
    need_file "$path"
    only=.//${path##*/} unordered=
    enter "${path%/*}/"
  fi
  printf %s "$PWD"
  next_field
  [ "$only" ] || is_there "$start" || {
    next_field
    return
  }
  {
    odd=$(odd_files "$@" 2>/dev/null &
      matches "$@" | head -c "$limit" >&4)
  } 4>&1
  next_field
  printf '%.65536s\n' "$odd"
}

files() {
  if [ "$only" ]; then
    find -H "$only" "$@" -print0
  else
    find "$start" -maxdepth "$depth" "$@" -type f -print0
  fi
}

# BusyBox's grep can neither end a name with NUL nor skip binary files.
has_gnu_grep() { echo | grep -qIZ '' 2>/dev/null; }

# shellcheck disable=SC2086
grep_tree() {
  set -f
  IFS='
'
  grep $unordered "$@" "$start"
  status=$?
  unset IFS
  [ "$status" != 2 ] || has_gnu_grep
}

matches() {
  if [ "$unordered" ]; then
    grep_tree -IHnZ "$flags" -m "$lines" -e "$pattern" && return
    forget_complaints
  fi
  files "$@" | sort -z | search_each | head -n "$lines"
}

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

# Text that grep takes for binary: UTF-16, and a file with a stray NUL far from its start.
# Files are looked at singly only in a batch where one has a BOM.
# shellcheck disable=SC2016
odd_files() {
  { [ "$unordered" ] && printf '\0' | grep_tree -alZFf - || files "$@"; } | xargs -0r sh -c '
    printf "\0" | grep -alZFf - "$@" | xargs -0r grep -IlZ "" | xargs -0r printf "%s//\n"
    bom=$(printf "\377\376") other=$(printf "\376\377")
    case $(head -qc 2 "$@" | tr -d "\000") in *"$bom"* | *"$other"*) ;; *) exit ;; esac
    for file; do
      IFS= read -r first <"$file"
      case $first in "$bom"* | "$other"*) printf "%s//\n" "$file" ;; esac
    done' sh
}
