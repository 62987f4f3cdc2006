#!/bin/sh
echo "rank $RANK of $WORLD_SIZE: $GREETING $COLOUR $*"
