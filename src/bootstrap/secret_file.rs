//! The secret of a job whose launcher made none: a private file in the user's home.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use crate::config::Secret;
use crate::error::{Error, ErrorKind, Result};

/// Far more than a secret takes, with any amount of space that an editor may add.
const MAX_BYTES: u64 = 4096;

/// Reads `.unisono/secret` in `home`, making it first if there is none.
pub(super) fn read_or_create(home: &Path) -> Result<Secret> {
    let folder = home.join(".unisono");
    let path = folder.join("secret");
    let opened = File::open(&path).or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => create(&folder, &path).and_then(|()| File::open(&path)),
        _ => Err(error),
    });
    opened.and_then(read).map_err(|error| {
        let path = path.display();
        let cause = format!("UNISONO_SECRET is not set, and {path} cannot be used: {error}");
        Error::new(ErrorKind::Config, cause)
    })
}

fn read(file: File) -> io::Result<Secret> {
    let metadata = file.metadata()?;
    if metadata.mode() & 0o077 != 0 {
        return Err(io::Error::other(
            "other users have access to it; delete it, or `chmod 600` it",
        ));
    }
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    io::read_to_string(file.take(MAX_BYTES))?.parse().map_err(io::Error::other)
}

/// Ranks on many hosts may race here. Each links a finished draft into place, which is atomic on
/// NFS too: one wins, and nobody reads half a secret.
fn create(folder: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let draft = folder.join(format!("draft-{}", &Secret::generate().to_hex()[..16]));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{}", Secret::generate().to_hex())
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&draft, path));
    drop(file);
    fs::remove_file(&draft)?;
    match linked {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn racing_ranks_get_one_secret_and_leave_one_private_file() {
        let home = tempfile::tempdir().unwrap();
        let start = std::sync::Barrier::new(8);
        let secrets = std::thread::scope(|scope| {
            let rank = || {
                start.wait();
                read_or_create(home.path()).unwrap()
            };
            [(); 8].map(|()| scope.spawn(rank)).map(|rank| rank.join().unwrap())
        });
        assert!(secrets.iter().all(|secret| *secret == secrets[0]));
        let files = fs::read_dir(home.path().join(".unisono")).unwrap();
        let modes = files.map(|file| file.unwrap().metadata().unwrap().mode() & 0o777);
        assert_eq!(modes.collect::<Vec<_>>(), [0o600]);
    }

    #[test]
    fn a_file_that_others_can_read_is_refused() {
        let home = tempfile::tempdir().unwrap();
        read_or_create(home.path()).unwrap();
        let path = home.path().join(".unisono/secret");
        fs::set_permissions(path, fs::Permissions::from_mode(0o640)).unwrap();
        let error = read_or_create(home.path()).err().unwrap();
        assert!(error.to_string().contains("chmod 600"), "{error}");
    }
}
