# A host's first process. $1 is its name, $2 the one shared folder that it may write to, and $3 mounts its cgroups.
# It prints its ID outside, and lives until its input ends. Then the kernel kills everything else on the host.
read -r outside _ </proc/self/stat
mount -t proc proc /proc
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
for own in /run /var/lib /var/log /sys/fs/cgroup; do
  mount -t tmpfs -o mode=755 tmpfs $own
done
eval "$3"

# No namespace confines these settings, and a kubelet changes them.
for setting in /proc/sys/vm/overcommit_memory /proc/sys/vm/panic_on_oom /proc/sys/kernel/panic* /proc/sys/kernel/keys/root_*; do
  copy=$(mktemp -p /run)
  cat "$setting" >"$copy"
  mount --bind "$copy" "$setting"
done
: >/run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
# A bare system lacks this file, in which nft would look up names.
[ ! -e /etc/protocols ] || mount --bind /dev/null /etc/protocols

mount --bind "$2" "$2"
mount -o remount,bind,ro /
mount --make-rshared /
echo "$1" >/proc/sys/kernel/hostname
ip link set lo up
echo "$outside"
read -r _
