#!/usr/bin/env bash
# Test machines: each a network namespace with no route out, whose /etc and /var/lib are overlays in its own folder.
#   machines.sh world DIR           the network, 10.0.2.0/24; it and its machines last as long as this process
#   machines.sh in DIR COMMAND...   run a command on that network, at 10.0.2.1
#   machines.sh add DIR ADDRESS     a blank machine; returns when it is up
#   machines.sh on DIR ADDRESS COMMAND...
#   machines.sh remove DIR ADDRESS  pull its plug
# DIR/programs is each machine's /usr/local/bin, and services.py its service manager.
set -euo pipefail
self=$(realpath "$0") dir=$(realpath "$2")

die() { echo "machines.sh: $*" >&2; exit 1; }

# enter PIDFILE COMMAND...
enter() { exec nsenter --target "$(<"$1")" --net --mount --pid --wd="$PWD" -- "${@:2}"; }

case $1 in
world) exec unshare --net --mount --pid --fork --kill-child "$self" as-world "$dir" ;;
as-world)
  # This /proc is still the one outside.
  read -r pid _ </proc/self/stat
  mount -t proc proc /proc
  ip link set lo up
  ip link add name lan type bridge
  ip address add 10.0.2.1/24 dev lan
  ip link set lan up
  echo "$pid" >"$dir/world.new" && mv "$dir/world.new" "$dir/world.pid"
  while :; do sleep 1000 & wait; done ;;
in) enter "$dir/world.pid" "${@:3}" ;;
add)
  ip link show lan >/dev/null || die "give this through 'in'"
  home=$dir/machines/$3
  rm -rf "$home" && mkdir -p "$home"
  setsid unshare --net --mount --uts --pid --fork --kill-child "$self" as-machine "$dir" "$3" </dev/null >"$home/console" 2>&1 &
  for _ in {1..200}; do if [[ -s $home/pid ]]; then break; else sleep 0.05; fi; done
  ip link add name "m${3##*.}" master lan up type veth peer name eth0 netns "$(<"$home/pid")"
  enter "$home/pid" sh -ec "ip link set lo up; ip address add $3/24 dev eth0; ip link set eth0 up" ;;
as-machine)
  home=$dir/machines/$3
  read -r pid _ </proc/self/stat
  mount -t proc proc /proc
  for folder in etc var/lib; do
    mkdir -p "$home/$folder" "$home/work/$folder"
    mount -t overlay overlay -o "lowerdir=/$folder,upperdir=$home/$folder,workdir=$home/work/$folder" "/$folder"
  done
  mount -t tmpfs tmpfs /run
  hostname "machine-${3##*.}"
  mount --bind "$dir/programs" /usr/local/bin
  mkdir -p /run/systemd/system /etc/systemd/system
  mkfifo /run/services
  # Only now can a command be sure to change nothing but this machine.
  echo "$pid" >"$home/pid.new" && mv "$home/pid.new" "$home/pid"
  exec /usr/local/bin/systemctl serve "$home" ;;
on)
  home=$dir/machines/$3
  if [[ ! -s $home/pid ]]; then echo "ssh: connect to host $3 port 22: No route to host" >&2 && exit 255; fi
  enter "$home/pid" env -i PATH=/usr/local/bin:/usr/bin:/bin "${@:4}" ;;
remove) kill -KILL "$(<"$dir/machines/$3/pid")" && rm "$dir/machines/$3/pid" ;;
*) die "usage: see the top of this script" ;;
esac
