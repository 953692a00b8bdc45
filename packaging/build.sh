#!/usr/bin/env bash
# Builds the release files into target/dist, with their checksums. See docs/how-to/install.md.
#   packaging/build.sh [linux] [windows]    (default: both)
set -euo pipefail
umask 022
cd "$(dirname "$(realpath "$0")")/.."

LINUX_BYTES_MAX=25000000
target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
dist=$target_dir/dist
version=$(grep -m 1 '^version = ' Cargo.toml | cut -d '"' -f 2)
# Kept from cargo, which would compile the C code again after each commit.
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# add_notices FOLDER TARGET
add_notices() {
  install -D -m 644 -t "$1" LICENSE README.md
  cp -r docs "$1"
  cargo tree --locked --target "$2" --edges normal,no-proc-macro --prefix none --format '{p}: {l}' |
    sed '1d; s/ (\*)$//' | sort -u >"$1/THIRD-PARTY"
}

linux() {
  local target name binary root=$work/deb arch
  target=$(rustc -vV | sed -n 's/^host: //p') arch=$(dpkg --print-architecture)
  name=nodesaga-$version-linux-$arch binary=$target_dir/$target/packaged/nodesaga
  # Packed relocations make the file smaller. They need glibc 2.36 on the machine that builds it.
  RUSTFLAGS='-C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs' cargo build --locked --profile packaged --target "$target"
  if readelf --dynamic "$binary" | grep NEEDED || (($(stat -c %s "$binary") > LINUX_BYTES_MAX)); then
    echo "packaging/build.sh: $binary is not static, or is over $LINUX_BYTES_MAX bytes" >&2
    exit 1
  fi

  install -D -t "$work/$name" "$binary"
  add_notices "$work/$name" "$target"
  tar -C "$work" --sort name --mtime "@$epoch" --owner 0 --group 0 -czf "$dist/$name.tar.gz" "$name"

  install -D -t "$root/usr/bin" "$binary"
  ln -s nodesaga "$root/usr/bin/kubectl-nodesaga"
  add_notices "$root/usr/share/doc/nodesaga" "$target"
  mv "$root"/usr/share/doc/nodesaga/{LICENSE,copyright}
  mkdir -p "$root"/usr/share/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
  "$binary" man "$root/usr/share/man/man1"
  gzip -9n "$root"/usr/share/man/man1/*
  "$binary" completions bash >"$root/usr/share/bash-completion/completions/nodesaga"
  "$binary" completions zsh >"$root/usr/share/zsh/vendor-completions/_nodesaga"
  "$binary" completions fish >"$root/usr/share/fish/vendor_completions.d/nodesaga.fish"
  install -D -t "$root/DEBIAN" packaging/prerm
  sed "s/@VERSION@/$version/; s/@ARCH@/$arch/; s/@SIZE@/$(du -sk "$root/usr" | cut -f 1)/" packaging/control >"$root/DEBIAN/control"
  SOURCE_DATE_EPOCH=$epoch dpkg-deb --root-owner-group -Zgzip --build "$root" "$dist/nodesaga_${version}_$arch.deb"
}

windows() {
  local target=x86_64-pc-windows-gnu name=nodesaga-$version-windows-amd64 exports
  if [[ ! -d $(rustc --print target-libdir --target $target) ]]; then
    exports=$(tests/testbed/windows-setup.sh "${NODESAGA_TESTBED:-${XDG_CACHE_HOME:-$HOME/.cache}/nodesaga-testbed}/windows")
    eval "$exports"
  fi
  tests/testbed/need zip
  cargo build --locked --profile packaged --target $target
  install -D -t "$work/$name" "$target_dir/$target/packaged/nodesaga.exe" deploy/windows/windowsnodereset.ps1
  add_notices "$work/$name" $target
  rm -f "$dist/$name.zip"
  (cd "$work/$name" && zip -qrX "$dist/$name.zip" .)
}

(($#)) || set -- linux windows
mkdir -p "$dist"
for os; do
  case $os in
  linux) linux ;;
  windows) windows ;;
  *) echo "usage: packaging/build.sh [linux] [windows]" >&2 && exit 2 ;;
  esac
done
cd "$dist"
sha256sum nodesaga[-_]"$version"[-_]* | tee SHA256SUMS
