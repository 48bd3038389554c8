#!/busybox sh
# The guest's first process. Its root is the host's files under a layer that lives in memory.
set -e
/busybox mkdir -p /bin /host /layer /guest
/busybox --install -s /bin
export PATH=/bin

for module in /*.ko*; do insmod "$module"; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host
mount -t tmpfs -o size=75% layer /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work root /guest

mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t devtmpfs dev /guest/dev
mount -t tmpfs run /guest/run
mkdir /guest/dev/shm /guest/dev/pts /guest/run/vm
mount -t tmpfs shm /guest/dev/shm
mount -t devpts pts /guest/dev/pts
ln -s /proc/self/fd /guest/dev/fd
mount -t 9p -o trans=virtio,version=9p2000.L job /guest/run/vm
cp /busybox /guest/run/busybox
stty -onlcr

exec switch_root /guest /bin/sh /run/vm/job.sh
