#!/bin/sh
# In the VM: moves onto the disk, and serves Docker until the host connects to the stop port.
set -e
address=$1 docker_port=$2 stop_port=$3
busybox=/run/busybox

modprobe --all virtio_blk virtio_net crc32c_generic ext4 br_netfilter veth nf_conntrack
$busybox mount -t ext4 -o noatime /dev/vda /mnt
mkdir -p /mnt/usr/lib/modules /mnt/host
for folder in proc sys dev run lib/modules; do mount --rbind "/$folder" "/mnt/$folder"; done
# A container runtime can't work in a chroot.
cd /mnt
$busybox pivot_root . host
export PATH=/usr/sbin:/usr/bin
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
ip address add "$address" dev eth0
ip link set eth0 up

ulimit -n 1048576
# dockerd would start one, but gives up on it after 15 s.
echo 'disabled_plugins = ["io.containerd.grpc.v1.cri"]
version = 2' > /run/containerd.toml
containerd --config=/run/containerd.toml > /var/log/containerd.log 2>&1 &
timeout 600 sh -c 'until ctr --connect-timeout=60s version > /dev/null 2>&1; do sleep 1; done'
dockerd --containerd=/run/containerd/containerd.sock --host="tcp://${address%/*}:$docker_port" \
    --tls=false > /var/log/dockerd.log 2>&1 &
$busybox nc -l -p "$stop_port"
kill $!
wait $!
