use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Tells one state of a file from another without reading it. Symbolic links are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileStamp {
    identity: (u64, u64),
    pub len: u64,
    modified: (i64, i64),
    changed: (i64, i64),
    /// Some file systems keep times to two seconds, so there a file this young can change unseen. Its
    /// stamp changes once more when it has aged, and that has it read again.
    young: bool,
}

impl FileStamp {
    pub fn of(path: &Path) -> std::io::Result<Self> {
        std::fs::metadata(path).map(Self::from)
    }

    /// Returns true if both stamps are of the same file, whatever has been written to it.
    pub fn same_file(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl From<std::fs::Metadata> for FileStamp {
    fn from(file: std::fs::Metadata) -> Self {
        Self {
            identity: (file.dev(), file.ino()),
            len: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
            young: file.mtime_nsec() == 0 && (jiff::Timestamp::now().as_second() - file.mtime()).abs() <= 2,
        }
    }
}
