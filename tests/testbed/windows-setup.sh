#!/usr/bin/env bash
# Cross toolchain and Wine 10 for x86_64-pc-windows-gnu on x86-64 Debian 12. See docs/testing.md.
#
#   env=$(windows-setup.sh CACHE_DIR) && eval "$env"
#   cargo test --target x86_64-pc-windows-gnu
#
# Idempotent. Exports go to stdout, progress to stderr. Needs micromamba, and root while
# MinGW or patchelf is missing (they come from apt; all the rest stays in CACHE_DIR).
# CACHE_DIR cannot be moved afterwards and takes about 2 GB.
set -euo pipefail
[ $# -eq 1 ] || { echo "usage: $0 CACHE_DIR" >&2; exit 2; }
cache=$(realpath -m "$1")
case $cache in *[!A-Za-z0-9/._+-]*) echo "CACHE_DIR may hold only A-Za-z0-9/._+-" >&2; exit 2 ;; esac
mkdir -p "$cache/bin"
exec 3>&1 1>&2 9>"$cache/lock"
flock 9

target=x86_64-pc-windows-gnu
rust_version=$(rustc -vV | sed -n 's/^release: //p')
sysroot=$cache/sysroot-$rust_version
wine=$cache/wine/usr/lib/wine
step() { echo "windows-setup [${SECONDS}s]: $*"; }

if ! command -v x86_64-w64-mingw32-gcc >/dev/null || ! command -v patchelf >/dev/null; then
  step "installing MinGW and patchelf"
  apt-get -qq -o DPkg::Lock::Timeout=600 update
  DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install -y \
    --no-install-recommends gcc-mingw-w64-x86-64-win32 patchelf
fi

# std, unless the toolchain has it already: compiled once from the matching rust-src. A release's LTO needs its bitcode.
rustflags=
if [ ! -d "$(rustc --print target-libdir --target $target)" ]; then
  rustflags="--sysroot $sysroot"
  if [ ! -e "$sysroot/done" ]; then
    step "building std $rust_version for $target"
    build=$cache/std-build lib=$sysroot/lib/rustlib/$target/lib
    rm -rf "$build" "$sysroot"
    mkdir -p "$build" "$lib"
    micromamba create -q -y -p "$build/src" -c conda-forge --no-deps "rust-src==$rust_version"
    library=$build/src/lib/rustlib/src/rust/library
    (
      # Keep the caller's toolchain, but not the caller's .cargo/config.toml.
      PATH=$(rustc --print sysroot)/bin:$PATH
      cd "$build"
      unset CARGO_ENCODED_RUSTFLAGS
      export RUSTC_BOOTSTRAP=1 RUSTFLAGS="-Zforce-unstable-if-unmarked --cap-lints allow -Cembed-bitcode=yes" \
        CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0 \
        CARGO_PROFILE_DEV_DEBUG_ASSERTIONS=false CARGO_PROFILE_DEV_OVERFLOW_CHECKS=false
      cargo build -q --locked --target $target --target-dir out \
        --manifest-path "$library/sysroot/Cargo.toml" --features backtrace,panic-unwind
      cp out/$target/debug/deps/*.rlib "$lib"
      for f in rsbegin rsend; do
        rustc --target $target --cap-lints allow --emit=obj -o "$lib/$f.o" "$library/rtstartup/$f.rs"
      done
    )
    rm -rf "$build"
    touch "$sysroot/done"
  fi
fi

# Debian 13's Wine and glibc, unpacked through a private apt state: the system's is untouched.
if [ ! -e "$cache/wine/done" ]; then
  step "unpacking Wine from Debian 13"
  state=$cache/apt
  rm -rf "$state" "$cache/wine" "$cache/prefix"
  mkdir -p "$state"/{lists/partial,cache/archives/partial,none,debs}
  : >"$state/status"
  # shellcheck disable=SC2016 # The placeholders are apt's.
  mirror() { apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk '($1 == "bookworm" || $1 == "trixie") && !seen++ { print $2 }'; }
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $(mirror) trixie main" \
    >"$state/sources.list"
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
    -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state/cache")
  "${apt[@]}" update
  (cd "$state/debs" && "${apt[@]}" download wine64 libwine libz-mingw-w64 libc6 libgcc-s1 libunwind8 liblzma5)
  for deb in "$state"/debs/*.deb; do dpkg-deb -x "$deb" "$cache/wine"; done
  libs=$cache/wine/usr/lib/x86_64-linux-gnu
  for exe in wine64 wineserver64; do
    patchelf --set-interpreter "$libs/ld-linux-x86-64.so.2" --force-rpath --set-rpath "$libs" "$wine/$exe"
  done
  ln -sf wineserver64 "$wine/wineserver"
  # Some builds look for their data one folder deeper than the package puts it.
  ln -sfn . "$cache/wine/usr/share/wine/wine"
  # What libwine's postinst does: user32 needs zlib1.dll, marked as a Wine builtin.
  zlib=$libs/wine/x86_64-windows/zlib1.dll
  cp "$cache/wine/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$zlib"
  { printf 'Wine builtin DLL'; head -c 16 /dev/zero; } | dd of="$zlib" bs=1 seek=64 conv=notrunc status=none
  rm -rf "$state"
  touch "$cache/wine/done"
fi

# Wrappers. The overrides keep Wine from fetching Mono and Gecko and from writing menu entries.
for pair in wine:wine64 wineserver:wineserver64; do
  wrapper=$cache/bin/${pair%:*}
  cat >"$wrapper.new" <<WRAPPER
#!/bin/sh
export WINEPREFIX="\${WINEPREFIX:-$cache/prefix}" WINEDEBUG="\${WINEDEBUG:--all}"
export WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe=\${WINEDLLOVERRIDES:+;\$WINEDLLOVERRIDES}"
exec $wine/${pair#*:} "\$@"
WRAPPER
  chmod +x "$wrapper.new"
  mv "$wrapper.new" "$wrapper"
done

if [ ! -e "$cache/prefix/done" ]; then
  step "creating the Wine prefix"
  export WINEPREFIX=$cache/prefix
  "$cache/bin/wine" wineboot -i </dev/null 3>&- 9>&-
  "$cache/bin/wineserver" -w
  touch "$cache/prefix/done"
fi

step ready
cat >&3 <<EXPORTS
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER=x86_64-w64-mingw32-gcc
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS='$rustflags'
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTDOCFLAGS='$rustflags'
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=$cache/bin/wine
export WINEPREFIX=$cache/prefix
export PATH=$cache/bin:"\$PATH"
EXPORTS
