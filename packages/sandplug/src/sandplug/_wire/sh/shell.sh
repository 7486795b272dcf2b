# Runs in the transport's shell, which may be of any kind and must stay as it was.

# Runs the script $2 with the argument $1. The request's first line is "{ : $3".
# A dash that has no options set is as good as a new one, and if it was started for this very
# request, there is nothing in it to protect. Each saves a process.
sandplug_run() {
  unset -f sandplug_run
  case $0$- in
    sh | /bin/sh)
      { read -r sandplug_start <"/proc/$$/cmdline"; } 2>/dev/null
      case $sandplug_start in
        "$0-c{ : $3") eval "$2" ;;
        *) (eval "$2") ;;
      esac
      unset sandplug_start
      ;;
    *) /bin/sh -c "$2" /bin/sh "$1" ;;
  esac
}
