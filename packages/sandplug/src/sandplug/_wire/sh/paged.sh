# Replies that may exceed $window characters. The client asks again with $skip for the rest.
# The body waits in a spool file. On a full disk it is made anew, and its digest shows a change.
. ./state.sh

paged() {
  [ -z "$raw" ] || {
    reply "$@"
    return
  }
  if [ "$skip" -gt 0 ] && find_state && [ -e "$mine/$serial.spooled" ]; then
    body=$(cat "$mine/$serial.spool")
  else
    if [ "$textual" ]; then # It prints no NUL, so a variable can hold it.
      body=$(answer "$@") # A newline that this drops could only end the complaint.
      send_as_text && return
      body=$(printf %s "$body" | base64)
    else
      body=$(answer "$@" | base64)
    fi
    if [ "$skip" = 0 ] && [ "${#body}" -le "$window" ]; then
      frame "${#body}"
      return
    fi
    open_state && printf %s "$body" >"$mine/$serial.spool" && true >"$mine/$serial.spooled"
  fi 2>/dev/null
  digest=$(printf %s "$body" | md5sum)
  total=${#body}
  body=$({ printf %s "$body" | tail -c "+$((skip + 1))" | head -c "$window"; } 2>/dev/null && echo .)
  body=${body%.}
  frame "${#body} $total ${digest%% *}"
}
