#!/bin/sh
# Stands in for nvidia-cdi-hook. Usage: create-symlinks --link TARGET::LINK, or update-ldcache --folder FOLDER
set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin
root=$(sed 's/.*"bundle":"\([^"]*\)".*/\1/')/rootfs

case $1 in
create-symlinks) ln -sfn "${3%%::*}" "$root${3##*::}" ;;
update-ldcache) ldconfig -r "$root" "$3" ;; # This also makes the links that programs ask for, such as libcuda.so.1.
*) exit 2 ;;
esac
