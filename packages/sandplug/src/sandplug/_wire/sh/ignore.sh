# Collects ignore files, with builtins alone. The client applies git's rules; here they are only
# guessed at, to keep out of folders such as node_modules. Each record ends in NUL:
#   F, S  and a folder that was seen, or skipped on a guess
#   R     the last F is a repository
#   I     and an ignore file of the last F; the next record is its content
. ./paged.sh
. ./paths.sh

# Fields: the folder $1, and at most $2 bytes of records. $3 is "all", or has "path//" for each
# folder that must not be skipped. Pairs of a start and a depth follow.
survey_ignored() {
  need_path "$1"
  if [ -d "$path" ]; then enter "$path"; else set -- / "$2" "$3"; fi
  named=$PWD limit=$2 wanted=$3 IFS=$newline
  shift 3
  printf %s "$named"
  next_field
  while [ $# -gt 0 ]; do
    [ ! -e "$named/$1." ] || { enter "$named/$1" && scan_from "${PWD%/}/" "$2"; }
    shift 2
  done | head -c "$limit"
}

# Rules count from the repository's top. Without one, from the working directory or the named one.
scan_from() {
  top=$1 rules='' wild=''
  until [ -e "$top.git" ] || [ "$top" = / ]; do top=${top%/*/}/; done
  [ -e "$top.git" ] || case $1 in
    "${workdir%/}"/*) top=${workdir%/}/ ;;
    "${named%/}"/*) top=${named%/}/ ;;
    *) top=$1 ;;
  esac
  while [ "$top" != "$1" ]; do
    read_folder "$top"
    below=${1#"$top"}
    top=$top${below%%/*}/
  done
  scan "$1" "$2" "$rules" "$wild"
}

# $1 is a folder with its final slash, $2 the depth that is left, $3 and $4 its $rules and $wild.
scan() {
  rules=$3 wild=$4
  read_folder "$1"
  set -- "$1" "$2" "$rules" "$wild"
  for folder in "$1"*/ "$1".[!.]*/ "$1"..?*/; do
    name=${folder#"$1"}
    name=${name%/}
    if [ "$name" = .git ] || [ ! -d "$folder" ] || [ -L "$1$name" ]; then
      continue
    elif [ "$2" -le 1 ]; then
      printf 'F%s\0' "$folder"
    elif seems_ignored "$1$name" "$3" "$4"; then
      printf 'S%s\0' "$folder"
    else
      scan "$folder" "$(($2 - 1))" "$3" "$4"
    fi
  done
}

read_folder() {
  printf 'F%s\0' "$1"
  if [ -e "$1.git" ]; then
    printf 'R\0'
    rules='' wild=''
    read_rules "$1" .git/info/exclude
  fi
  read_rules "$1" .gitignore
}

# Puts each pattern, after + or !, at the start of $rules; and of $wild, unless it ends in a name.
read_rules() {
  [ -f "$1$2" ] && [ ! -L "$1$2" ] && can_read "$1$2" || return 0
  printf 'I%s\0' "$1$2"
  while IFS= read -r line || [ "$line" ]; do
    printf '%s\n' "$line"
    line=${line#"${line%%[ -~]*}"} # A BOM.
    line=${line%"${line##*[\!-~]}"} # A CR, or spaces.
    case $line in '' | '#'*) continue ;; '!'*) sign=! line=${line#?} ;; *) sign=+ ;; esac
    line=${line%/}
    case ${line#'**/'} in */*) line=$1${line#/} ;; *) line=${line#'**/'} ;; esac
    rules=$sign$line$newline$rules
    case ${line##*/} in *[*?[]*) wild=$sign$line$newline$wild ;; esac
  done <"$1$2"
  printf '\0'
}

# shellcheck disable=SC2254
seems_ignored() {
  case $wanted in all | *"$1//"*) return 1 ;; esac
  case $2 in *"$name$newline"*) candidates=$2 ;; *) candidates=$3 ;; esac
  sign=!
  set -f
  for rule in $candidates; do
    case $rule in
      ?/*'**'*) case $1 in ${rule#?}) ;; *) continue ;; esac ;;
      ?/*) case $1 in ${rule#?}/*) continue ;; ${rule#?}) ;; *) continue ;; esac ;;
      *) case $name in ${rule#?}) ;; *) continue ;; esac ;;
    esac
    sign=${rule%"${rule#?}"}
    break
  done
  set +f
  [ "$sign" = + ]
}
