//! A small file system of a test's own. Mounting one needs root.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub struct Mount(TempDir);

#[track_caller]
fn check(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Mount {
    /// An empty `ext4`, `tmpfs` or `ramfs` of `bytes`.
    pub fn new(kind: &str, bytes: u64) -> Self {
        let mount = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        let (image, mut options) = (mount.0.path().join("image"), format!("size={bytes}"));
        std::fs::create_dir(mount.path()).unwrap();
        if kind == "ext4" {
            std::fs::File::create(&image).unwrap().set_len(bytes).unwrap();
            // With no blocks kept back for root, which the server is here.
            check(Command::new("mkfs.ext4").args(["-q", "-m", "0", "-b", "4096"]).arg(&image));
            options = "loop".to_owned();
        }
        check(
            Command::new("mount").args(["-t", kind, "-o", &options]).arg(image).arg(mount.path()),
        );
        mount
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("mounted")
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(self.path()).status().unwrap();
    }
}
