# Finds the text that grep takes for binary: UTF-16, and files whose first NUL is past 32 KiB.
# It is part of grep.sh, and takes the same selections.

# Sets $unusual. What goes wrong here is said, as a file might otherwise be left out in silence.
# shellcheck disable=SC2086,SC3045
find_unusual_files() {
  if [ "$recursive" ]; then # A tree without any NUL needs no closer look.
    printf '\0' | {
      ulimit -v 131072 # grep holds a whole line, and in a disk image that is gigabytes of NULs.
      exec grep $recursive -qaZFf - "$start"
    } 2>/dev/null
    [ $? != 1 ] || return
  fi
  unusual=$(
    if has_gnu_grep -P; then
      with_late_nul "$@" &
      with_unusual_start "$@"
    else
      ! has_gnu_grep || with_late_nul "$@" &
      with_bom "$@"
    fi
    wait
  )
}

# With -z the first line ends at the first NUL. Every line matches, and -o hides an empty match.
with_unusual_start() {
  files "$@" | xargs -0r grep -LIZ '' |
    xargs -0r grep -zaoHZ -m 1 -P '(?s)\A(?:\xff\xfe|\xfe\xff|(?=.{32768}).|)' |
    xargs -0r sh -c 'printf "%s//%.0s\n" "$@"' sh # rust-coreutils' printf takes only UTF-8.
}

# These start as text, and yet have no lines when grep counts to their end.
# shellcheck disable=SC2016
with_late_nul() {
  more_tests='-size +64'
  files "$@" | xargs -0r grep -lIZ '' | xargs -0r sh -c '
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
