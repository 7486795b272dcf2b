# The common edits, made where the file is. For the rest the verdict is "defer": the client
# then edits by the full rules in editing.py, which this program must agree with.
# The file is read in pieces, so that memory is flat: once to count, and once to write the draft.

BEGIN {
  RS = FS = "\001"
  PIECE = 524288 # mawk is quadratic in a record's length.
  texts = ENVIRON["TEXTS"]
  if (texts == "") getline texts
  old = substr(texts, 1, span)
  new = substr(texts, span + 1)
  print edit()
}

function edit(    counted, total) {
  if (length(texts) != sent) return "defer" # Some of the payload was lost on the way.
  multiline = index(texts, "\n")
  scan(0)
  if (has_crlf && !unusual) {
    if (has_lf) return "defer"
    gsub(/\n/, "\r\n", old)
    gsub(/\n/, "\r\n", new)
    scan(0)
  }
  if (unusual || (!ascii && !is_utf8())) return "defer"
  if (!count || (count > 1 && !all)) return "found " count
  counted = count
  total = size + count * (length(new) - length(old))
  if (total > 2 * most) return "defer"
  scan(1)
  close(ENVIRON["DRAFT"])
  if (unusual || count != counted) return "defer"
  # Not every awk reports a write that failed.
  return draft_size(total) == total ? sprintf("replaced %d %d", count, total) : "full"
}

# Sets "unusual" for what is binary or UTF-16: a NUL stays in the text, or shortens it.
function piece(offset,    command, text, nul) {
  text = ""
  if (size <= PIECE) {
    if (!is_loaded++) getline whole < ENVIRON["FILE"]
    text = whole
  } else {
    command = "dd if=\"$FILE\" bs=" PIECE " skip=" (offset / PIECE) " count=1 2>/dev/null"
    command | getline text
    close(command)
  }
  nul = sprintf("%c", 0)
  if (length(text) != (size - offset < PIECE ? size - offset : PIECE)) unusual = 1
  if (length(nul) && index(text, nul)) unusual = 1
  if (!offset && substr(text, 1, 2) ~ /\377\376|\376\377/) unusual = 1
  return text
}

# "held" is the end of what has been read, where a match may yet start. "before" is the byte before.
function scan(writing,    offset, text, held, before, last, from, at, keep) {
  span = length(old)
  count = 0
  last = "."
  for (offset = 0; !offset || offset < size; offset += PIECE) {
    text = piece(offset)
    if (unusual) return
    if (multiline && !writing) note_endings(last text)
    last = substr(text, length(text))
    text = held text
    for (from = 1; (at = find(text, from)); from = at + (all || writing ? span : 1)) {
      if (++count * length(text) > 2e9) return unusual = 1 # BusyBox measures the text for each.
      if ((at > 1 ? substr(text, at - 1, 1) : before) ~ /[\200-\377]/) ascii = 0
      if (writing) printf "%s%s", substr(text, from, at - from), new > ENVIRON["DRAFT"]
    }
    keep = length(text) - span + 2
    if (keep < from) keep = from
    if (writing) printf "%s", substr(text, from, keep - from) > ENVIRON["DRAFT"]
    if (keep > 1) before = substr(text, keep - 1, 1)
    held = substr(text, keep)
  }
  if (writing) printf "%s", held > ENVIRON["DRAFT"]
}

function note_endings(text) {
  if (index(text, "\r\n")) has_crlf = 1
  if (!has_lf && text ~ /[^\r]\n/) has_lf = 1
}

# Looks nearby first, as copying the rest of the text for each of many matches is quadratic.
function find(text, from,    at) {
  at = index(substr(text, from, span + 2048), old)
  if (!at) at = index(substr(text, from), old)
  return at ? from + at - 1 : 0
}

function draft_size(expected,    text) {
  if (expected > PIECE) {
    "wc -c <\"$DRAFT\"" | getline text
    return text + 0
  }
  getline text < ENVIRON["DRAFT"]
  return length(text)
}

# A character that a piece cuts in two is checked with the next one.
function is_utf8(    offset, text, held, tail) {
  for (offset = 0; offset < size; offset += PIECE) {
    text = held piece(offset)
    tail = substr(text, length(text) > 3 ? length(text) - 2 : 1)
    held = match(tail, /[\300-\377][\200-\277]*$/) ? substr(tail, RSTART) : ""
    if (!is_whole_utf8(substr(text, 1, length(text) - length(held)))) return 0
  }
  return is_whole_utf8(held)
}

function is_whole_utf8(text,    more, other) {
  if (text !~ /[\200-\377]/) return 1
  more = "[\200-\277]"
  other = "([^\200-\277]|$)"
  return text !~ ("[\300\301\365-\377]|\340[\200-\237]|\355[\240-\277]|\360[\200-\217]|\364[\220-\277]") &&
    text !~ ("([\302-\364]|[\340-\364]" more "|[\360-\364]" more more ")" other) &&
    text !~ ("(^|[^\200-\377]|([\302-\337]|[\340-\357]" more "|[\360-\364]" more more ")" more ")" more)
}
