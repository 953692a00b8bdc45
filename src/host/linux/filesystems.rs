//! The filesystems on this machine's own disks. `sync(2)` would also wait for the pods' volumes, and for ever for a
//! server that is gone.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub fn local() -> Vec<PathBuf> {
    local_among(&String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap_or_default()))
}

fn local_among(mounts: &str) -> Vec<PathBuf> {
    let mut sources = HashSet::new();
    let points = mounts.lines().filter_map(|line| {
        let [source, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let is_on_a_disk = (source.starts_with("/dev/") && source != "/dev/fuse") || kind == "zfs";
        let is_a_pod_s = point.contains("/kubelet/") || point.contains("/io.containerd.");
        let is_due = is_on_a_disk && options.starts_with("rw") && !is_a_pod_s && sources.insert(source);
        (is_due && point != "/").then(|| point.replace("\\040", " ").into())
    });
    std::iter::once("/".into()).chain(points).collect()
}

pub fn flush(mount_point: &Path) -> io::Result<()> {
    match File::open(mount_point) {
        Ok(file) => Ok(rustix::fs::syncfs(file)?),
        // It has been unmounted, or is none of this user's business.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => Ok(()),
        Err(error) => Err(error),
    }
}

#[test]
fn each_disk_of_the_machine_counts_once_and_no_volume_does() {
    let mounts = "/dev/sda2 / ext4 rw,relatime 0 0
tmpfs /run tmpfs rw 0 0
/dev/sda1 /boot/efi vfat rw 0 0
/dev/sda2 /var/lib/etcd ext4 rw 0 0
/dev/loop0 /snap/core squashfs ro 0 0
nas:/backup /mnt/nas nfs4 rw 0 0
/dev/rbd0 /var/lib/kubelet/plugins/kubernetes.io/csi/a/globalmount ext4 rw 0 0
tank/data /my\\040data zfs rw 0 0";
    assert_eq!(local_among(mounts), ["/", "/boot/efi", "/my data"].map(PathBuf::from));
}
