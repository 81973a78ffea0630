//! Appends to, and reads, the log in the backup's folder.
//!
//! Each line is one record, encrypted with the journal's key and written in base64. So the log has no id in clear, and
//! a line that is cut off or damaged is known for that, and harms no other.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;

use super::folder::{private_folder, write_private};
use crate::journal::Position;

const POSITION: &str = "position.json";
/// A file is written to for this long, so that old ones can be deleted whole.
const FILE_LASTS: Duration = Duration::from_hours(1);
/// Clocks differ between machines, so a file counts as this much newer than it seems.
const CLOCK_SLACK: Duration = Duration::from_hours(24);
const SYNC_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Kind {
    Decisions,
    Disclosures,
}

/// This is one process's end of the log of one kind.
pub(crate) struct Log {
    kind: Kind,
    open: Option<CurrentFile>,
}

/// It is opened for each write, so that its disk can be unmounted.
struct CurrentFile {
    path: PathBuf,
    began: Instant,
    synced: Instant,
}

impl Log {
    pub fn of_decisions() -> Self {
        Self { kind: Kind::Decisions, open: None }
    }

    pub fn of_disclosures() -> Self {
        Self { kind: Kind::Disclosures, open: None }
    }

    /// Decisions are synced at once. After an error, the next records go into a new file.
    pub fn append(&mut self, folder: &Path, sealed: &[Vec<u8>]) -> Result<()> {
        let is_usable = |own: &CurrentFile| {
            own.began.elapsed() < FILE_LASTS && own.path.starts_with(folder) && own.path.exists()
        };
        let mut append = || {
            let mut open =
                self.open.take().filter(is_usable).map_or_else(|| CurrentFile::new(folder, self.kind), Ok)?;
            let lines: String = sealed.iter().map(|record| STANDARD.encode(record) + "\n").collect();
            let mut file = OpenOptions::new().append(true).open(&open.path)?;
            file.write_all(lines.as_bytes())?;
            if matches!(self.kind, Kind::Decisions) || open.synced.elapsed() > SYNC_EVERY {
                file.sync_data()?;
                open.synced = Instant::now();
            }
            self.open = Some(open);
            std::io::Result::Ok(())
        };
        append().with_context(|| format!("cannot write to the log in {}", folder.display()))
    }
}

impl CurrentFile {
    fn new(folder: &Path, kind: Kind) -> std::io::Result<Self> {
        let time = Timestamp::now().strftime("%Y-%m-%dT%H%M%SZ");
        let path = folder.join(format!("{kind}-{time}-{:08x}.log", rand::random::<u32>()));
        OpenOptions::new().append(true).create_new(true).mode(0o600).open(&path)?;
        File::open(folder)?.sync_all()?;
        Ok(Self { path, began: Instant::now(), synced: Instant::now() })
    }
}

/// Lists the files of a kind, each with whether it may have anything from after a time.
fn files(folder: &Path, kind: Kind, after: Timestamp) -> Result<Vec<(PathBuf, bool)>> {
    let (mut all, start) = (Vec::new(), format!("{kind}-"));
    let listing = if folder.exists() { Some(folder.read_dir()?) } else { None };
    for file in listing.into_iter().flatten() {
        let file = file?;
        if file.file_name().to_string_lossy().starts_with(&start) {
            all.push((
                file.path(),
                file.metadata()?.modified()? + CLOCK_SLACK
                    > SystemTime::UNIX_EPOCH + after.as_duration().unsigned_abs(),
            ));
        }
    }
    all.sort();
    Ok(all)
}

/// Hands on the records that may be from after a time. One that is not even base64 is empty. A file's last line is left
/// out if it has no end, since it was never confirmed.
pub(super) fn read(
    folder: &Path,
    kind: Kind,
    after: Timestamp,
    mut take: impl FnMut(Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut read = || {
        for (path, _) in files(folder, kind, after)?.into_iter().filter(|(_, is_recent)| *is_recent) {
            let (mut file, mut line) = (BufReader::new(File::open(path)?), Vec::new());
            while file.read_until(b'\n', &mut line)? > 0 && line.pop() == Some(b'\n') {
                take(STANDARD.decode(std::mem::take(&mut line)).unwrap_or_default())?;
            }
        }
        anyhow::Ok(())
    };
    read().with_context(|| format!("cannot read the log in {}", folder.display()))
}

/// Deletes what every backup from this time on has itself.
pub(super) fn prune(folder: &Path, oldest_backup: Timestamp) -> Result<()> {
    for kind in [Kind::Decisions, Kind::Disclosures] {
        let old = files(folder, kind, oldest_backup)?.into_iter().filter(|(_, is_recent)| !is_recent);
        old.map(|(path, _)| path).try_for_each(std::fs::remove_file)?;
    }
    Ok(())
}

pub(crate) fn read_position(folder: &Path) -> Option<Position> {
    serde_json::from_slice(&std::fs::read(folder.join(POSITION)).ok()?).ok()
}

pub(super) fn write_position(folder: &Path, position: &Position) -> Result<()> {
    private_folder(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    write_private(&folder.join(POSITION), |file| Ok(file.write_all(&serde_json::to_vec(position)?)?))
}
