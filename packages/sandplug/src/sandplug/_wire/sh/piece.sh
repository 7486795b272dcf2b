. ./payload.sh

# Renamed into place, so that a late copy of this request cannot tear a piece being read.
put_piece() {
  receive "$1/new.$$" && mv -f "$1/new.$$" "$1/$2"
}
