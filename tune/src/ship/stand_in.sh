#!/bin/sh
# This stands in for cmake while `cere ship` checks its files, and gives them to each configuration.
case "$1" in
--build | --install | --open | --version | --workflow | -E | -P) ;;
*) set -- "$@" "-DCMAKE_PROJECT_INCLUDE=$CERE_SHIP_FOLDER/once.cmake" ;;
esac
exec "$CERE_SHIP_CMAKE" "$@"
