. ./payload.sh
. ./alive.sh

# Renamed into place, so that a late copy of this request cannot tear a piece being read.
put_piece() {
  receive "$1/new.$self" && mv -f "$1/new.$self" "$1/$2"
}
