#!/bin/sh
# The agent alone, for a user's own image.
set -eu
install -m 755 "$RECIPE/lacuna-agent" .
