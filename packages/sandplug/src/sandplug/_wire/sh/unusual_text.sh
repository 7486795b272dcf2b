# Finds the text that grep takes for binary: UTF-16, and files whose first NUL is past 32 KiB.
# It is part of grep.sh, and takes the same tests for find.

# Sets $odd.
# shellcheck disable=SC2086,SC3045
find_odd_files() {
  if [ "$recursive" ]; then # A tree without any NUL needs no closer look.
    printf '\0' | {
      ulimit -v 131072 # grep holds a whole line, and in a disk image that is gigabytes of NULs.
      exec grep $recursive -qaZFf - "$start"
    }
    [ $? != 1 ] || return
  fi
  odd=$(
    with_late_nul "$@" &
    if has_gnu_grep -P; then with_odd_start "$@"; else with_bom "$@"; fi
    wait
  )
}

# With -z the first line ends at the first NUL. Every line matches, and -o hides an empty match.
with_odd_start() {
  files "$@" | xargs -0r grep -LIZ '' |
    xargs -0r grep -zaoHZ -m 1 -P '(?s)\A(?:\xff\xfe|\xfe\xff|(?=.{32768}).|)' |
    xargs -0r printf '%s//%.0s\n'
}

# These start as text, and yet have no lines when grep counts to their end.
# shellcheck disable=SC2016
with_late_nul() {
  files "$@" -size +64 | xargs -0r grep -lIZ '' | xargs -0r sh -c '
    grep -chI "" "$@" 2>&1 | while read -r count; do
      [ "$count" != 0 ] || printf "%s//\n" "$1"
      shift
    done' sh
}

# Files are looked at singly only in a batch where one has a BOM.
# shellcheck disable=SC2016
with_bom() {
  files "$@" | xargs -0r sh -c 'bom=$(printf "\377\376") other=$(printf "\376\377")
    case $(head -qc 2 "$@" | tr -d "\000") in *"$bom"* | *"$other"*) ;; *) exit ;; esac
    for file; do
      IFS= read -r first <"$file"
      case $first in "$bom"* | "$other"*) printf "%s//\n" "$file" ;; esac
    done' sh
}
