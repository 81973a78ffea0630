//! Says on standard error what a slow step is doing.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(10);

/// It says so at once, and again from time to time until it is dropped.
pub(super) struct Progress {
    _ends: mpsc::Sender<()>,
}

impl Progress {
    pub fn of(doing: String) -> Self {
        let ((_ends, ended), begun) = (mpsc::channel(), Instant::now());
        eprintln!("{doing}…");
        std::thread::spawn(move || {
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                eprintln!("{doing}, for {} s now…", begun.elapsed().as_secs());
            }
        });
        Self { _ends }
    }
}
