#!/bin/sh
wget -qO /tmp/page http://api.test
