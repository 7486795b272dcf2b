#!/bin/sh
if [ "$(cat /tmp/page)" = hello ] && ! wget -qO- http://other.test; then
  echo 1
else
  echo 0
fi >/logs/verifier/reward.txt
