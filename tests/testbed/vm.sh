#!/usr/bin/env bash
# A real Debian node (systemd, containerd, kubelet) under QEMU software emulation. See docs/testing.md.
#   vm.sh build CACHE              build the base image (as root, after apt-get update)
#   vm.sh up CACHE DIR [PORT...]   boot DIR's disk, made on first use; returns when ssh answers.
#                                  The guest's 127.0.0.1:PORT leads to the host's; DIR remembers the list.
#   vm.sh ssh DIR [COMMAND...]     run a command as root in the guest
#   vm.sh copy DIR FILE GUESTPATH  copy a file into the guest
#   vm.sh join DIR CLUSTERDIR      run the kubelet of a cluster.sh cluster; returns when the node is Ready
#   vm.sh powercut DIR             SIGKILL: what the guest has not written out is lost
#   vm.sh down DIR                 clean shutdown; the disk stays in DIR
# The node is named after DIR's last component. VM_MEM (MiB) and VM_CPUS size it.
set -euo pipefail

die() { echo "vm.sh: $*" >&2; exit 1; }
alive() { [[ -f $dir/qemu.pid ]] && grep -qsF "$dir/" "/proc/$(<"$dir/qemu.pid")/cmdline"; }
running() { dir=$(realpath "$1"); alive || die "$1 is not running"; }
guest() { ssh -F "$dir/ssh_config" vm "$@"; }
put() { guest "install -Dm$1 /dev/stdin $(printf %q "$2") && sync"; } # MODE GUESTPATH <CONTENT

await() { # WHAT COMMAND...
  local end=$((SECONDS + 300))
  until "${@:2}" >/dev/null 2>&1; do
    if ((SECONDS > end)) || ! alive; then
      # A test that fails takes the log away with its folder.
      tail -n 40 "$dir/console.log" >&2 || true
      die "gave up waiting for $1: see $dir/console.log"
    fi
    sleep 1
  done
}

build() {
  local root=$vm/root debs deb recipe
  recipe=$(declare -f build configure | sha256sum)
  [[ -f $vm/base.raw && $(cat "$vm/recipe" 2>/dev/null) == "$recipe" ]] && return
  rm -rf --one-file-system "$vm"
  mkdir -p "$vm/debs" "$vm/qemu"
  apt-get -o DPkg::Lock::Timeout=600 install -qqy --no-install-recommends \
    mmdebstrap e2fsprogs iproute2 openssh-client qemu-utils socat >/dev/null
  # QEMU is unpacked, not installed: installing it would remove a backported qemu-utils.
  mapfile -t debs < <(apt-get install -s --no-install-recommends qemu-system-x86 | awk '/^Inst / {print $2}')
  (cd "$vm/debs" && apt-get -qq -o APT::Sandbox::User=root download "${debs[@]}" \
    qemu-system-x86 qemu-system-common qemu-system-data seabios)
  for deb in "$vm"/debs/*.deb; do dpkg-deb -x "$deb" "$vm/qemu"; done

  mmdebstrap --quiet --variant=essential --dpkgopt=force-unsafe-io \
    --include=systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,tiny-initramfs,e2fsprogs,openssh-server \
    --include=apt,iproute2,iptables,procps,curl,busybox-static,containerd,runc,containernetworking-plugins,haproxy \
    bookworm "$root"
  cp "$root"/boot/vmlinuz-* "$vm/vmlinuz"
  chroot "$root" mktirfs -o /initrd -m no -M no --include-modules=virtio_pci,virtio_blk "$(ls "$root/lib/modules")"
  mv "$root/initrd" "$vm/initrd"
  ssh-keygen -q -t ed25519 -N '' -C testbed -f "$vm/key"
  install -Dm600 "$vm/key.pub" "$root/root/.ssh/authorized_keys"
  configure "$root"
  mkfs.ext4 -q -d "$root" "$vm/base.tmp" 8G >/dev/null
  mv "$vm/base.tmp" "$vm/base.raw"
  echo "$recipe" >"$vm/recipe"
  rm -rf --one-file-system "$root" "$vm/debs"
}

configure() ( # ROOT
  cd "$1"
  units=etc/systemd/system
  rm -f etc/{hostname,resolv.conf,apt/sources.list} var/lib/dbus/machine-id $units/timers.target.wants/* \
    $units/multi-user.target.wants/{containerd,e2scrub_reap,haproxy}.service
  : >etc/machine-id
  : >etc/resolv.conf
  echo '127.0.0.1 localhost' >etc/hosts
  printf '%s\n' 'UsePAM no' 'KexAlgorithms curve25519-sha256' >etc/ssh/sshd_config.d/testbed.conf
  printf '%s\n' '[Match]' Name=eth0 '[Network]' Address=10.0.2.15/24 Gateway=10.0.2.2 >etc/systemd/network/eth0.network
  ln -sf /lib/systemd/system/systemd-networkd.service $units/multi-user.target.wants/
  printf '%s\n' '[Socket]' ListenStream=127.0.0.1:%i >$units/forward@.socket
  printf '%s\n' '[Service]' 'ExecStart=/lib/systemd/systemd-socket-proxyd 10.0.2.100:%i' >$units/forward@.service

  cat >$units/kubelet.service <<END
[Unit]
Wants=containerd.service
After=containerd.service
[Service]
ExecStart=/usr/local/bin/kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/kubelet.conf
Restart=always
RestartSec=2
[Install]
WantedBy=multi-user.target
END
  mkdir -p etc/kubernetes/manifests etc/cni/net.d
  cat >etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
staticPodPath: /etc/kubernetes/manifests
END
  cat >etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
END
  cat >etc/cni/net.d/bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}
END

  # One image serves for pods and as the pause image.
  mkdir -p image/bin
  cp bin/busybox image/bin/
  for applet in $(bin/busybox --list | grep -vx busybox); do ln -s busybox "image/bin/$applet"; done
  cd image
  tar -cf layer.tar bin
  cat >config.json <<END
{"architecture": "amd64", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep inf & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c-64)"]}}
END
  echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:1"], "Layers": ["layer.tar"]}]' >manifest.json
  tar -cf ../opt/busybox.tar manifest.json config.json layer.tar
  rm -r ../image
)

up() { # PORT...
  [[ -f $vm/base.raw ]] || die "run 'vm.sh build' first"
  [[ ${dir##*/} =~ ^[a-z0-9][a-z0-9-]*$ ]] || die "${dir##*/} is not a valid node name"
  alive && die "already running"
  mkdir -p "$dir"
  [[ -f $dir/disk.qcow2 ]] || qemu-img create -q -f qcow2 -F raw -b "$vm/base.raw" "$dir/disk.qcow2"
  if (($#)) || [[ ! -f $dir/ports ]]; then echo "$*" >"$dir/ports"; fi
  local port ports q=$vm/qemu/usr
  port=$(shuf -i 20000-32000 | grep -m1 -vxFf <(ss -Htan | awk '{sub(/.*:/, "", $4); print $4}') || true)
  printf '%s\n' 'Hostname 127.0.0.1' "Port $port" 'User root' "IdentityFile $vm/key" 'BatchMode yes' \
    'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'LogLevel error' \
    'ConnectTimeout 30' 'ServerAliveInterval 20' >"$dir/ssh_config"
  local net=user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:$port-:22
  local cmdline="root=/dev/vda rootwait rw console=ttyS0 quiet mitigations=off net.ifnames=0 systemd.hostname=${dir##*/}"
  read -ra ports <"$dir/ports"
  for port in "${ports[@]}"; do
    net+=",guestfwd=tcp:10.0.2.100:$port-cmd:socat - TCP:127.0.0.1:$port"
    cmdline+=" systemd.wants=forward@$port.socket"
  done
  # NVMe would need no initrd, but QEMU 7.2's sometimes stops answering while the guest boots.
  LD_LIBRARY_PATH=$q/lib/x86_64-linux-gnu:$vm/qemu/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$q/lib/x86_64-linux-gnu/qemu \
    "$q/bin/qemu-system-x86_64" -L "$q/share/qemu" -L "$q/share/seabios" -nodefaults -display none \
    -accel tcg -m "${VM_MEM:-1536}" -smp "${VM_CPUS:-1}" -kernel "$vm/vmlinuz" -initrd "$vm/initrd" -append "$cmdline" \
    -drive "file=$dir/disk.qcow2,if=none,id=disk" -device virtio-blk-pci,drive=disk \
    -netdev "$net" -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci \
    -chardev "file,id=log,path=$dir/console.log,append=on" -serial chardev:log -daemonize -pidfile "$dir/qemu.pid"
  await ssh guest true
}

join() { # CLUSTERDIR
  # shellcheck source=/dev/null
  . "$1/env"
  grep -qw "$API_PORT" "$dir/ports" || die "start the VM with the API server's port, $API_PORT"
  local state node=${dir##*/}
  "$(dirname "$0")/cluster.sh" node "$1" "$node"
  put 600 /etc/kubernetes/kubelet.conf <"$1/$node.kubeconfig"
  put 755 /usr/local/bin/kubelet <"$TESTBED_BIN/kubelet"
  guest 'systemctl start containerd && ctr -n k8s.io images import /opt/busybox.tar &&
    systemctl -q enable kubelet && systemctl restart kubelet && sync' >/dev/null
  await kubelet guest curl -f http://127.0.0.1:10248/healthz
  for state in "jsonpath={.status.nodeInfo.kubeletVersion}=$(guest kubelet --version | cut -d' ' -f2)" condition=Ready; do
    await "$state" "$TESTBED_BIN/kubectl" wait --for "$state" "node/$node"
  done
}

powercut() {
  if alive; then kill -KILL "$(<"$dir/qemu.pid")"; fi
  while alive; do sleep 0.1; done
  rm -f "$dir/qemu.pid"
}

down() {
  local end=$((SECONDS + 120))
  if alive; then guest systemctl poweroff 2>/dev/null || true; fi
  while alive && ((SECONDS < end)); do sleep 0.5; done
  powercut
}

[[ ${1:-} == ssh ]] || exec </dev/null
case ${1:-}:$# in
build:2) vm=$(realpath -m "$2")/vm; build ;;
up:[3-9] | up:??) vm=$(realpath -m "$2")/vm dir=$(realpath -m "$3"); up "${@:4}" ;;
ssh:[2-9] | ssh:??) running "$2"; guest "${@:3}" ;;
copy:4) running "$2"; mode=$(stat -Lc %a "$3"); put "$mode" "$4" <"$3" ;;
join:3) running "$2"; join "$3" ;;
powercut:2 | down:2) dir=$(realpath "$2"); "$1" ;;
*) die "usage: see the top of this script" ;;
esac
