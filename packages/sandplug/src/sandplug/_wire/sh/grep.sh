# Paths start with ".//", which can stand nowhere else in a path, and end in NUL.
. ./paged.sh
. ./paths.sh

# Fields: the folder, "path NUL line:text" records in order, and files that may be UTF-16.
# What follows the seventh argument is tests for find.
search() {
  need_path "$1"
  flags=$2 pattern=$3 lines=$4 limit=$5 start=$6 depth=$7 only=
  shift 7
  if [ -d "$path" ]; then
    enter "$path"
    [ -r . ] || fail EACCES
  else
    need_file "$path"
    only=.//${path##*/}
    enter "${path%/*}/"
  fi
  printf %s "$PWD"
  next_field
  {
    wide=$(files "$@" 2>/dev/null | starts_with_bom &
      files "$@" | sort -z | matches | head -n "$lines" | head -c "$limit" >&4)
  } 4>&1
  next_field
  [ -z "$wide" ] || files "$@" 2>/dev/null | list_wide | head -c 65536
}

files() {
  if [ "$only" ]; then
    find -H "$only" "$@" -print0
  elif [ -d "$start" ]; then
    find "$start" -maxdepth "$depth" "$@" -type f -print0
  fi
}

starts_with_bom() {
  xargs -0r head -qc 2 2>/dev/null | tr -dc '\376\377' | head -c 1
}

# shellcheck disable=SC2016
list_wide() {
  xargs -0r sh -c 'for file; do
    IFS= read -r first <"$file"
    case $first in "$0"* | "${0#?}${0%?}"*) printf "%s\0" "$file" ;; esac
  done' "$(printf '\377\376')" 2>/dev/null
}

# BusyBox's grep can neither end a name with NUL nor skip binary files.
# shellcheck disable=SC2016
matches() {
  if echo | grep -qIZ '' 2>/dev/null; then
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
