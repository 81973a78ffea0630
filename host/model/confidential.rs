//! Keeps an error's details out of the log and the status, where they may quote a patient's record.

use super::text::causes;

const KEPT_OUT: &str = " (the rest may hold a patient's data, and is only shown with a parked item)";
/// An error that has a run of this many bytes in common with a record is taken to quote it.
const QUOTE_BYTES: usize = 40;

#[derive(Debug, thiserror::Error)]
#[error("{what}{KEPT_OUT}")]
pub(crate) struct Confidential {
    pub what: String,
    pub details: String,
}

impl Confidential {
    /// Describes an error with the details that its own text leaves out.
    pub fn whole(error: &anyhow::Error) -> String {
        match error.downcast_ref::<Self>() {
            Some(Self { details, .. }) => causes(error).replace(KEPT_OUT, &format!(": {details}")),
            None => causes(error),
        }
    }

    /// Ends the details where they begin to repeat a record, since not even a parked item may hold one.
    pub fn cut_at_quote_of(&mut self, record: &[u8]) {
        // A server may lay out what it echoes in its own way.
        let counts = |byte: &u8| !byte.is_ascii_whitespace() && *byte != b'\\';
        let record = Vec::from_iter(record.iter().copied().filter(counts));
        let (places, own): (Vec<usize>, Vec<u8>) =
            self.details.bytes().enumerate().filter(|(_, byte)| counts(byte)).unzip();
        let runs = own.windows(QUOTE_BYTES.min(record.len()).max(1));
        let finder = aho_corasick::AhoCorasick::new(runs).ok();
        let found = finder.iter().flat_map(|finder| finder.find_overlapping_iter(&record));
        if let Some(first) = found.map(|run| run.pattern().as_usize()).min() {
            self.details.truncate(self.details.floor_char_boundary(places[first]));
            self.details.push_str("[the record]");
        }
    }
}
