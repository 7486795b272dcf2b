# The container's main program. It ends when the last timer that holds the pipe does, and the engine
# then removes the container. It starts nothing later, so a sandbox at its process limit still ends.
#   $1  seconds; a leading zero keeps it out of a search for the user's own "sleep 60"

PATH=/usr/bin:/bin:$PATH
sleep "$1" 9>&1 | read -r _
