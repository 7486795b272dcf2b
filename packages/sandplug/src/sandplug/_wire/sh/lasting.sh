# Runs in a user's own shell, before its command, to load and later save a lasting shell's state.
# A state is shell code, in a file of the folder $sandplug_store. The file "current" there names the
# one in force. Every name here starts with "sandplug_".
#   sandplug_base   the variables that a new shell starts with, which the state first unsets

unset SANDPLUG_SHELL
sandplug_store=/tmp/.sandplug-shell.$sandplug_name
[ ! -d "$TMPDIR" ] || case $TMPDIR in /*) sandplug_store=$TMPDIR/${sandplug_store##*/} ;; esac
sandplug_own=$SANDPLUG_JOB

# Sets $sandplug_state to the code to source. `declare` in a function would make variables local.
sandplug_find() {
  for sandplug_each in 1 2 3; do # Other calls may replace it meanwhile.
    [ -O "$sandplug_store" ] && read -r sandplug_state <"$sandplug_store/current" || break
    sandplug_state=$sandplug_store/$sandplug_state
    [ ! -f "$sandplug_state" ] || return 0
  done 2>/dev/null
  sandplug_state=/dev/null
  sandplug_base=$(command -p awk 'BEGIN {
    for (n in ENVIRON) if (n ~ /^[A-Za-z][A-Za-z0-9_]*$/ && n !~ /^(PWD|(SHELL|BASH)OPTS)$/) print n
  }')
}

sandplug_return() {
  export SANDPLUG_JOB="$sandplug_own" PWD
  [ -z "$sandplug_folder" ] || [ "$sandplug_folder" = "$PWD" ] || {
    sandplug_previous=$OLDPWD
    command cd "$sandplug_folder" 2>/dev/null ||
      echo "sandplug: the folder $sandplug_folder is gone. This command starts in $PWD." >&2
    OLDPWD=$sandplug_previous
  }
}

# Moves to the folder $1 for this command only, unless the command moves on.
sandplug_visit() {
  sandplug_home=$PWD
  CDPATH='' command cd -- "$1" || exit 126
  sandplug_visited=$PWD
}

# Sets the variable $1 to $2 for this command only, unless the command changes it.
sandplug_lend() {
  eval "sandplug_had_$1=\${$1+1} sandplug_was_$1=\$$1 sandplug_lent_$1=\$2; export $1=\"\$2\""
  sandplug_lent="$sandplug_lent $1"
}

sandplug_take_back() {
  [ "$PWD" != "$sandplug_visited" ] || command cd "$sandplug_home" || :
  for sandplug_each in $sandplug_lent; do
    eval "[ \"\$$sandplug_each\" != \"\$sandplug_lent_$sandplug_each\" ] ||
      if [ \"\$sandplug_had_$sandplug_each\" ]; then $sandplug_each=\$sandplug_was_$sandplug_each
      else unset $sandplug_each; fi"
    unset "sandplug_had_$sandplug_each" "sandplug_was_$sandplug_each" "sandplug_lent_$sandplug_each"
  done
  sandplug_lent='' sandplug_visited=''
}

# A state is named current when it is whole, so whatever goes wrong leaves the one before. A rename
# would do too, but takes a process, and so as long as a small command.
sandplug_save() {
  # In this mode, bash prefers its own `unset` to a function of that name.
  sandplug_posix=${POSIXLY_CORRECT+1} POSIXLY_CORRECT=1
  unset -f builtin command declare echo eval exit export kill printf read set shift shopt trap
  unset -f umask unset
  [ "$sandplug_posix" ] || unset POSIXLY_CORRECT
  sandplug_saved=1
  set +aefu -C
  unset IFS
  umask 077
  sandplug_take_back
  sandplug_folder=$PWD
  [ -d "$sandplug_store" ] || command -p mkdir "$sandplug_store"
  [ -O "$sandplug_store" ] || return
  set --
  [ ! -s "$sandplug_store/current" ] || set -- "$sandplug_store"/*.*
  [ $# -lt 16 ] || sandplug_prune "$@"
  set -- "$sandplug_store" "$$.$sandplug_own"
  sandplug_dump >"$1/$2" && printf '%-40s\n' "$2" 1<>"$1/current" || command -p rm -f "$1/$2"
}

# Only a living shell can name its state current, so that is read after the dead ones are known.
sandplug_prune() {
  for sandplug_each; do
    shift
    sandplug_state=${sandplug_each##*/}
    kill -0 "${sandplug_state%.*}" || set -- "$@" "$sandplug_each"
  done
  read -r sandplug_state <"$sandplug_store/current"
  for sandplug_each; do
    shift
    [ "${sandplug_each##*/}" = "$sandplug_state" ] || set -- "$@" "$sandplug_each"
  done
  command -p rm -f "$@"
}

# shellcheck disable=SC2046,SC2086,SC3044,SC3053,SC3056
sandplug_dump() {
  echo unset -v $sandplug_base
  if [ -z "$BASH_VERSION" ]; then # No other shell can print its functions.
    unset PWD PPID OPTIND sandplug_store sandplug_own sandplug_home sandplug_state
    set && export -p && echo sandplug_saved=
    return
  fi
  # These expansions list the variables with no process. Bash's own are left out.
  unset BASH BASHPID COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS FUNCNAME GROUPS HISTCMD
  unset LINENO OPTIND PWD RANDOM SECONDS SRANDOM
  set -- ${!A*} ${!C*} ${!D*} ${!F*} ${!G*} ${!H*} ${!I*} ${!J*} ${!K*} ${!L*} ${!M*} ${!N*} \
    ${!O*} ${!Q*} ${!R*} ${!T*} ${!V*} ${!W*} ${!X*} ${!Y*} ${!Z*} ${!a*} ${!b*} ${!c*} ${!d*} \
    ${!e*} ${!f*} ${!g*} ${!h*} ${!i*} ${!j*} ${!k*} ${!l*} ${!m*} ${!n*} ${!o*} ${!p*} ${!q*} \
    ${!r*} ${!t*} ${!u*} ${!v*} ${!w*} ${!x*} ${!y*} ${!z*} ${BASH_ENV+BASH_ENV}
  sandplug_names=
  for sandplug_each in ${!B*} ${!E*} ${!P*} ${!S*} ${!U*} ${!s*} ${!_*}; do
    case $sandplug_each in
      sandplug_* | BASH_* | BASHOPTS | EUID | PIPESTATUS | PPID | SHELLOPTS | UID | _) ;;
      *) sandplug_names="$sandplug_names $sandplug_each" ;;
    esac
  done
  # A function may use patterns that only parse with extglob.
  declare -p "$@" $sandplug_names sandplug_base sandplug_folder &&
    echo 'shopt -s extglob' && sandplug_functions && echo 'shopt -u extglob'
}

# Bash runs on with the functions that it is in, though they have been unset.
# shellcheck disable=SC3044
sandplug_functions() {
  unset -f sandplug_find sandplug_return sandplug_visit sandplug_lend sandplug_take_back
  unset -f sandplug_save sandplug_prune sandplug_dump sandplug_functions sandplug_replace
  declare -f
}

# Hands the state to a new shell that runs the line $1, so that signals reach that line's program.
# shellcheck disable=SC2046,SC3044,SC3045
sandplug_replace() {
  [ -z "$BASH_VERSION" ] || export -f $(compgen -A function -X 'sandplug_*') >/dev/null
  exec "${BASH:-/bin/sh}" -c -- "$1" "$0"
}
