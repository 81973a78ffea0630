//! Knows the folder of the installed service, and keeps it usable for the service's user.

use std::path::{Path, PathBuf};

use crate::root_config::DEFAULT_FILE;

const HOME: &str = "/var/lib/feedweir";
/// An admin starts each command for the service so.
pub(super) const PROGRAM: &str = "sudo -u feedweir feedweir";

/// The service's user is seldom in its home, since an admin becomes it by `sudo` for one command.
pub(super) fn default_file() -> PathBuf {
    let is_service = std::env::var_os("HOME").is_some_and(|home| home == HOME);
    let is_elsewhere = is_service && !Path::new(DEFAULT_FILE).exists();
    if is_elsewhere { Path::new(HOME).join(DEFAULT_FILE) } else { DEFAULT_FILE.into() }
}

fn is_in_home(config: &Path) -> bool {
    let folder = std::path::absolute(config).and_then(|file| file.with_file_name("").canonicalize());
    folder.is_ok_and(|folder| Path::new(HOME).canonicalize().is_ok_and(|home| home == folder))
}

/// A container has the same home, but no systemd.
pub(super) fn runs_with(config: &Path) -> bool {
    is_in_home(config) && sd_notify::booted().unwrap_or(false)
}

/// Says whether someone who has named no configuration, and has none here, may have meant the service's.
pub(super) fn may_be_meant(config: &Path) -> bool {
    config == Path::new(DEFAULT_FILE) && !config.exists() && !is_in_home(config) && Path::new(HOME).is_dir()
}

/// Lets root act as the owner of the service's home, so that the service can use each file that a command makes.
///
/// Root keeps its capabilities, and can still read a backup or a key that is its own. Linux sets these for one
/// thread, and later threads inherit them, so no other may have started.
#[cfg(target_os = "linux")]
pub(super) fn act_as_owner(config: &Path) -> anyhow::Result<()> {
    use anyhow::Context;
    use rustix::fs::{Gid, Uid};
    use rustix::thread::{
        CapabilitySet as Set, capabilities, set_capabilities, set_thread_res_gid, set_thread_res_uid,
    };

    if !rustix::process::geteuid().is_root() || !is_in_home(config) {
        return Ok(());
    }
    let act = || {
        let (home, held) = (rustix::fs::stat(HOME)?, capabilities(None)?);
        // Root in a container may lack the capabilities for this, and then stays as it is.
        if !held.effective.contains(Set::SETUID | Set::SETGID | Set::DAC_OVERRIDE) {
            return Ok(());
        }
        set_thread_res_gid(None, Gid::from_raw(home.st_gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(home.st_uid), None)?;
        set_capabilities(None, held)
    };
    act().with_context(|| format!("cannot act as the owner of {HOME}"))
}
