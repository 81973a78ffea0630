//! Finds texts in a journal as someone with its disk could: in the bytes as they lie, and in every packed
//! batch that can still be unpacked, whether its pages are in use or free.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use aho_corasick::AhoCorasick;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const TABLE_LEAF: u8 = 13;
const LOG_HEADER: usize = 32;
const FRAME_HEADER: usize = 24;

type Pages<'a> = HashMap<usize, &'a [u8]>;

pub struct Search {
    texts: AhoCorasick,
    frames: AhoCorasick,
}

fn number(bytes: &[u8]) -> usize {
    u32::from_be_bytes(bytes[..4].try_into().unwrap()) as usize
}

/// Joins the overflow pages from this one on. Each starts with the number of the next.
fn chain(pages: &Pages<'_>, first: usize) -> Vec<u8> {
    let numbers = std::iter::successors(Some(first), |at| pages.get(at).map(|page| number(page)));
    numbers
        .take(pages.len())
        .filter_map(|at| pages.get(&at))
        .map(|page| &page[4..])
        .collect::<Vec<_>>()
        .concat()
}

impl Search {
    pub fn new(texts: &[String]) -> Self {
        Self { texts: AhoCorasick::new(texts).unwrap(), frames: AhoCorasick::new([ZSTD_MAGIC]).unwrap() }
    }

    /// Returns the first text that is found, with what stands around it.
    pub fn in_sqlite(&self, file: &Path) -> Option<String> {
        let main = std::fs::read(file).unwrap();
        let log = std::fs::read(format!("{}-wal", file.display())).unwrap_or_default();
        let size = usize::from(u16::from_be_bytes([main[16], main[17]]));
        let frames = log.get(LOG_HEADER..).unwrap_or_default().chunks_exact(FRAME_HEADER + size);
        let logged = Vec::from_iter(frames.map(|frame| (number(frame), &frame[FRAME_HEADER..])));
        let old: Pages<'_> = (1..).zip(main.chunks(size)).collect();
        let new: Pages<'_> = old.clone().into_iter().chain(logged.iter().copied()).collect();
        let mut starts = old.values().chain(logged.iter().map(|(_, page)| page));
        let unpacked =
            || starts.find_map(|page| [&old, &new].into_iter().find_map(|all| self.from(page, all)));
        self.in_plain(&main).or_else(|| self.in_plain(&log)).or_else(unpacked)
    }

    /// Only the rows can be searched there.
    pub fn in_postgres(&self, url: &str) -> Option<String> {
        let dump = Command::new("pg_dump").arg(url).output().unwrap();
        assert!(dump.status.success());
        let cells = dump.stdout.split(u8::is_ascii_whitespace).filter_map(|cell| cell.strip_prefix(br"\\x"));
        let mut blobs = cells.filter_map(|digits| hex::decode(digits).ok());
        let in_blob = |blob: Vec<u8>| self.in_plain(&blob).or_else(|| self.in_packed(&blob, blob.len()));
        self.in_plain(&dump.stdout).or_else(|| blobs.find_map(in_blob))
    }

    /// Searches the batches that begin on a page. A deleted row has no header left to say where its bytes
    /// go on, so every number that could name an overflow page is tried.
    fn from(&self, page: &[u8], all: &Pages<'_>) -> Option<String> {
        let is_overflow = |at: usize| at > 1 && all.get(&at).is_some_and(|page| number(page) <= all.len());
        let joined = |start: &[u8], next| self.in_packed(&[start, &chain(all, next)].concat(), start.len());
        if page[0] == TABLE_LEAF {
            let mut splits =
                (0..=page.len() - 4).filter(|at| page[*at] == 0 && is_overflow(number(&page[*at..])));
            self.in_packed(page, page.len())
                .or_else(|| splits.find_map(|at| joined(&page[..at], number(&page[at..]))))
        } else {
            joined(&page[4..], number(page))
        }
    }

    fn in_packed(&self, bytes: &[u8], starts_before: usize) -> Option<String> {
        let starts = self.frames.find_iter(&bytes[..bytes.len().min(starts_before + 3)]);
        starts.into_iter().find_map(|frame| {
            let (mut plain, decoder) = (Vec::new(), zstd::Decoder::new(&bytes[frame.start()..]).unwrap());
            // What comes out before an error counts too.
            let _ = decoder.single_frame().read_to_end(&mut plain);
            self.in_plain(&plain)
        })
    }

    fn in_plain(&self, bytes: &[u8]) -> Option<String> {
        let found = self.texts.find(bytes)?;
        Some(
            bytes[found.start().saturating_sub(100)..bytes.len().min(found.end() + 100)]
                .escape_ascii()
                .to_string(),
        )
    }
}
