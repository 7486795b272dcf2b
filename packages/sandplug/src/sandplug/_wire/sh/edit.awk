# The common edits, made where the file is. For the rest the verdict is "defer": the client
# then edits by the full rules in editing.py, which this program must agree with.

BEGIN {
  RS = FS = "\001"
  if (piped) getline texts
  else texts = ENVIRON["TEXTS"]
  old = substr(texts, 1, span)
  new = substr(texts, span + 1)
  if (size > 2e6) RS = "\n" # mawk is quadratic in a record's length.
}
{ gather(RS == "\n" ? $0 RS : $0) }
END {
  for (level = 0; level < 40; level++) if (level in parts) text = parts[level] text
  if (RS == "\n" && length(text) == size + 1) text = substr(text, 1, size)
  print edit()
}

# Joins pieces of like size, as appending each to the whole would be quadratic too.
function gather(piece,    level) {
  for (level = 0; level in parts; level++) {
    piece = parts[level] piece
    delete parts[level]
  }
  parts[level] = piece
}

function edit(    count, at, i, from, draft, nul) {
  if (length(texts) != sent) return "defer" # Some of the payload was lost on the way.
  # A NUL stays, has become \001, or shortens the text: it is binary, or UTF-16.
  nul = sprintf("%c", 0)
  if (length(nul) && index(text, nul)) return "defer"
  if (index(text, "\001") || length(text) != size) return "defer"
  if (text ~ /^(\377\376|\376\377)/) return "defer"
  if (index(old new, "\n") && index(text, "\r\n")) {
    if (text ~ /(^|[^\r])\n/) return "defer"
    gsub(/\n/, "\r\n", old)
    gsub(/\n/, "\r\n", new)
  }
  span = length(old)
  for (at = find(1); at; at = find(at + (all ? span : 1))) {
    starts[++count] = at
    if (count * size > 2e9) return "defer"
    if (at > 1 && substr(text, at - 1, 1) ~ /[\200-\377]/) ascii = 0
  }
  if (!ascii && !is_utf8()) return "defer"
  if (!count || (count > 1 && !all)) return "found " (count + 0)
  draft = ENVIRON["DRAFT"]
  from = 1
  for (i = 1; i <= count; i++) {
    printf "%s%s", substr(text, from, starts[i] - from), new > draft
    from = starts[i] + span
  }
  printf "%s", substr(text, from) > draft
  close(draft)
  return sprintf("replaced %d %d", count, size + count * (length(new) - span))
}

# Looks nearby first, as copying the rest of the text for each of many matches is quadratic.
function find(from,    at) {
  at = index(substr(text, from, span + 2048), old)
  if (!at) at = index(substr(text, from), old)
  return at ? from + at - 1 : 0
}

function is_utf8(    more, other) {
  if (text !~ /[\200-\377]/) return 1
  more = "[\200-\277]"
  other = "([^\200-\277]|$)"
  return text !~ ("[\300\301\365-\377]|\340[\200-\237]|\355[\240-\277]|\360[\200-\217]|\364[\220-\277]") &&
    text !~ ("([\302-\364]|[\340-\364]" more "|[\360-\364]" more more ")" other) &&
    text !~ ("(^|[^\200-\377]|([\302-\337]|[\340-\357]" more "|[\360-\364]" more more ")" more ")" more)
}
