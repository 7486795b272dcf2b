#!/bin/sh
greet Ada >greeting.txt
