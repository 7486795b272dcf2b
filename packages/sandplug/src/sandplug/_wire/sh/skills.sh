. ./paged.sh
. ./paths.sh

# Fields: none of note, then the path and the start of each SKILL.md under the folder $1.
# shellcheck disable=SC2016
scan_skills() {
  enter "$1"
  can_read . || fail EACCES
  find -L "$PWD" -maxdepth 4 \( -name .git -o -name node_modules \) -prune -o \
    -name SKILL.md -exec sh -c 'for file; do
      printf "\n%s\n%s\n%s\n" "$0" "$file" "$0"
      [ -f "$file" ] && head -c 16384 "$file"
    done' "$token" {} + 2>/dev/null | head -c 6000000
}
