#!/bin/sh
# The agent and the PKCS#11 module, for a user's own image.
set -eu
install -m 755 "$RECIPE/lacuna-agent" "$RECIPE/lacuna-pkcs11.so" .
