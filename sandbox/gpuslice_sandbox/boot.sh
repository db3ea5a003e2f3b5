#!/bin/sh
# PID 1 of a sandbox node, in namespaces of its own. Usage: boot.sh NODE_FOLDER NODE_NAME
set -eu
folder=$1

echo "$2" > /proc/sys/kernel/hostname
mount --make-rshared /
mount -t tmpfs -o mode=755 tmpfs /run
mount --bind "$folder/lib" /var/lib
mount --bind "$folder/log" /var/log

# Kubelet insists on these kernel settings. Show it files that have them, and lock the real ones.
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1 vm/panic_on_oom=0 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    name=${setting%=*}
    [ -e "/proc/sys/$name" ] || continue
    echo "${setting#*=}" > "/run/sysctl-${name##*/}"
    mount --bind "/run/sysctl-${name##*/}" "/proc/sys/$name"
done

mkdir -p /run/cdi /var/lib/kubelet/device-plugins
[ ! -e "$folder/hardware/nvidia.json" ] || cp "$folder/hardware/nvidia.json" /run/cdi/
touch "$folder/booted"

# Waiting also reaps the orphans that containers leave.
sleep infinity &
wait
