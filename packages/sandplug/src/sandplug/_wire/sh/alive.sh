# In a subshell $$ is the transport's shell, which may live on long after this request.
{ read -r self _ </proc/self/stat; } 2>/dev/null || self=$$

# Zombies count as dead: many images have no init that reaps them.
is_alive() {
  if { read -r process <"/proc/$1/stat"; } 2>/dev/null; then
    case ${process##*) } in [ZX]*) return 1 ;; esac
  else
    kill -0 "$1" 2>/dev/null
  fi
}
