//! Adds each valid configuration that the router reads to the history.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::model::text::causes;
use crate::root_config::{Config, Deed, History, Latest, folder_of};

/// This is what the history knows of the files on disk.
#[derive(Clone, Default)]
pub(crate) struct Recorded {
    /// There is none while the history cannot be written.
    pub version: Option<u64>,
    /// The admin who made this version has decided what becomes of these routes.
    pub decided: BTreeSet<String>,
}

pub(super) struct Recorder {
    pub history: History,
    folder: PathBuf,
    /// A change after this version is not in the history, so files that are like it need not be as they were decided.
    missed_after: Option<u64>,
}

/// The files have these texts, and no command changes them while this lives.
pub(super) struct Look {
    known: Option<Latest>,
    texts: Result<BTreeMap<String, String>>,
    _lock: Option<File>,
}

impl Recorder {
    pub fn new(main: &Path, config: &Config) -> Result<Self> {
        Ok(Self {
            history: History::new(main, &config.journal)?,
            folder: folder_of(main)?,
            missed_after: None,
        })
    }

    /// Gives nothing while a command is in the middle of a change.
    pub fn look(&self, files: &[PathBuf]) -> Option<Look> {
        let lock = File::open(&self.folder).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            return None;
        }
        let known = self.history.latest().ok();
        let texts = self.history.texts_now(known.as_ref().unwrap_or(&Latest::default()), files);
        Some(Look { known, texts, _lock: lock })
    }

    /// A failure is logged, and stops nothing.
    pub fn record(&mut self, Look { known, texts, _lock }: Look) -> Recorded {
        let before = known.as_ref().map(|known| known.version);
        match texts.and_then(|texts| self.history.record_texts(known, texts, Deed::by_hand())) {
            Ok(Latest { version, .. }) if self.missed_after == Some(version) => {
                Recorded { version: Some(version), ..Recorded::default() }
            }
            Ok(Latest { version, decided, .. }) => Recorded { version: Some(version), decided },
            Err(error) => {
                tracing::warn!("the configuration's history lacks this version: {}", causes(&error));
                self.missed_after = before;
                Recorded::default()
            }
        }
    }
}
