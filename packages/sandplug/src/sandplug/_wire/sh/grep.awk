# Makes records of what BusyBox's grep finds in the files that are the arguments.
# The input has each file's start as head shows it, with \001 for NUL; then the token; then matches.

BEGIN {
  count = ARGC - 1
  for (i = 1; i <= count; i++) {
    header[i] = "==> " ARGV[i] " <=="
    number[ARGV[i]] = i
    for (rest = header[i]; sub(/\n[^\n]*$/, "", rest); ) {
      unfinished[substr(rest, 5)]
      header[i] = rest
    }
  }
  ARGC = 1
}
matching { label($0); next }
$0 == token "" { matching = 1 } # As text: a token such as 12e999 would be an infinite number.
/^==> / { for (i = file + 1; i <= count; i++) if ($0 == header[i]) { file = i; next } }
index($0, "\001") { binary[file] }

# A name may hold anything, so it is the longest of the arguments that the line starts with.
function label(line,    at, rest, end) {
  while (line in unfinished && (getline rest) > 0) line = line "\n" rest
  for (at = 0; match(substr(line, at + 1), /:[0-9]+:|-[0-9]+-/); ) {
    at += RSTART
    if (substr(line, 1, at - 1) in number) end = at
  }
  if (end && !(number[substr(line, 1, end - 1)] in binary))
    print substr(line, 3, end - 3) "//" substr(line, end + 1, 12288)
}
