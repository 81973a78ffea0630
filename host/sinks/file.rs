//! Appends JSON Lines to a file, each entry once.
//!
//! The cursor remembers the file's length. Whatever lies beyond that after a crash was written
//! but not confirmed: whole lines stay and are not written again, and a torn one is cut off.

use std::collections::HashSet;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use rustix::fs::Access;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Sink;
use super::connector::{Blame, BoxedConnection, Receipt, SinkConnection, SinkContext, SinkType};
use crate::config::{Database, FilePath, Validation};
use crate::model::limits::MIB;
use crate::model::{FileStamp, Message, Seq};
use crate::publishing::{Outgoing, Reader};

/// The batches between two saves of the cursor do not come to this much, so no more can be unconfirmed.
const LONGEST_BATCH: u64 = 512 * MIB as u64;
/// No line is this long, even with every character escaped.
const LONGEST_LINE: u64 = 16 * MIB as u64;
/// Each append looks whether the file was rotated. Without one, that is done after this long.
const LOOK_AFTER: Duration = Duration::from_secs(4);

/// This appends JSON Lines to a file.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct JsonLines {
    /// The entries are appended to this file.
    path: FilePath,
}

#[async_trait]
impl SinkType for JsonLines {
    fn validate(&self, sink: &Sink, validation: &mut Validation<'_>) {
        let other = validation.claim(format!("file {:?}", Vec::from_iter(self.path.components())));
        let (table, journal) = (&validation.table, validation.journal.file());
        if journal == Some(&self.path) {
            table.refuse("path", "is already the file of the journal");
        } else if let Some(other) = other {
            table.refuse("path", format!("is already the file of sink \"{other}\""));
        } else if sink.node.is_none() && matches!(validation.journal, Database::Postgres(_)) {
            let why = "on a PostgreSQL journal, a file sink names the node that has its file";
            table.refuse("node", format!("is missing: {why}"));
        }
    }

    async fn try_connection(&self) -> Result<String> {
        let nearest = self.path.ancestors().find(|path| path.exists()).context("it has no folder")?;
        let (is_the_file, shown) = (nearest == *self.path, nearest.display());
        ensure!(
            nearest.is_dir() != is_the_file,
            "{shown} is {}",
            if is_the_file { "a folder" } else { "no folder" }
        );
        rustix::fs::access(nearest, Access::WRITE_OK).with_context(|| format!("cannot write to {shown}"))?;
        Ok(format!("this user may write to {shown}"))
    }

    fn connection<'a>(&'a self, context: SinkContext<'a>, state: &[u8]) -> Result<BoxedConnection<'a>> {
        let confirmed = state.try_into().ok().map(u64::from_le_bytes);
        let has_own_lines = !context.sink.makes_messages();
        Ok(Box::new(FileSink {
            context,
            path: &self.path,
            reads: context.reads,
            has_own_lines,
            confirmed,
            open: None,
        }))
    }
}

struct FileSink<'a> {
    context: SinkContext<'a>,
    path: &'a Path,
    reads: &'a Reader,
    /// If false, the lines are records or the like, which may be equal, and so are written again after a crash.
    has_own_lines: bool,
    /// Up to this length, the file holds only entries that the cursor has passed.
    confirmed: Option<u64>,
    open: Option<OpenFile>,
}

struct OpenFile {
    file: File,
    stamp: FileStamp,
    len: u64,
    looked_at: Instant,
    unconfirmed: HashSet<Vec<u8>>,
}

#[async_trait]
impl SinkConnection for FileSink<'_> {
    /// Opens the file, and opens it again if it was rotated.
    async fn connect(&mut self) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.looked_at.elapsed() < LOOK_AFTER) {
            return Ok(());
        }
        let is_new = self.open.is_none();
        let (open, confirmed, has_own_lines) = (self.open.take(), self.confirmed, self.has_own_lines);
        let reopen = move |path: &Path| match open.and_then(|open| open.if_untouched(path)) {
            Some(open) => Ok((open, confirmed)),
            None => {
                OpenFile::new(path, confirmed, has_own_lines).map(|(open, confirmed)| (open, Some(confirmed)))
            }
        };
        let (open, confirmed) = self.blocking("open", reopen).await?;
        if is_new {
            self.compare_with_journal(&open).await?;
        }
        (self.open, self.confirmed) = (Some(open), confirmed);
        Ok(())
    }

    fn batch_size(&self) -> usize {
        usize::MAX
    }

    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let mut open = self.open.take().context("the file is not open")?;
        let mut lines = Vec::with_capacity(items.len() * 512);
        let mut own_receipts = Vec::with_capacity(items.len());
        for item in items {
            let start = lines.len();
            match item.made().map(as_line) {
                None => item.encode_into(self.reads, &mut lines)?,
                Some(Some(line)) => lines.extend(line.bytes()),
                Some(None) => {
                    own_receipts.push(Blame::unsendable("it is not UTF-8, and so cannot be a line".into()));
                    continue;
                }
            }
            own_receipts.push(Receipt::Delivered);
            lines.push(b'\n');
            if !open.unconfirmed.is_empty() && open.unconfirmed.remove(&lines[start..]) {
                lines.truncate(start);
            }
        }
        let append = move |path: &Path| {
            let Some(mut open) = open.if_untouched(path) else { return Ok(None) };
            open.file.write_all(&lines)?;
            open.file.sync_data()?;
            Ok(Some(OpenFile { len: open.len + lines.len() as u64, ..open }))
        };
        // With no receipts, the items are offered again once the new file is open.
        let Some(mut open) = self.blocking("write to", append).await? else { return Ok(()) };
        // Until every unconfirmed line has had its turn, another crash must find them again.
        open.unconfirmed.retain(|line| seq_of(line) > items.last().map(Outgoing::seq));
        self.confirmed = if open.unconfirmed.is_empty() { Some(open.len) } else { self.confirmed };
        self.open = Some(open);
        receipts.extend(own_receipts);
        Ok(())
    }

    fn state(&self) -> Vec<u8> {
        self.confirmed.iter().flat_map(|len| len.to_le_bytes()).collect()
    }
}

impl FileSink<'_> {
    /// A line whose entry the journal lacks shows that the journal has gone back, unless it is from before a known restore.
    async fn compare_with_journal(&self, open: &OpenFile) -> Result<()> {
        let (SinkContext { journal, monitor, .. }, route) = (self.context, &self.reads.route);
        let lines = open.unconfirmed.iter().filter_map(|line| Some((seq_of(line)?, line)));
        let Some((seq, line)) = lines.max().filter(|_| self.confirmed.is_some()) else { return Ok(()) };
        let kept = self.reads.read(journal, None, Seq(seq.0 - 1), 1).await?;
        let is_other = |item: &Outgoing| {
            let id = item.entry().filter(|entry| entry.seq == seq).map(|entry| entry.id.to_string());
            id.is_some_and(|id| !String::from_utf8_lossy(line).contains(&id))
        };
        if seq > journal.epoch().await?
            && (seq > journal.entry_head(route).await? || kept.items.iter().any(is_other))
        {
            journal
                .note_ahead(&format!("the file of {} has an entry {} that it lacks", monitor.stage, seq.0))
                .await?;
        }
        Ok(())
    }

    async fn blocking<T: Send + 'static>(
        &self,
        verb: &str,
        work: impl FnOnce(&Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path.to_owned();
        let done = tokio::task::spawn_blocking(move || work(&path)).await?;
        done.with_context(|| format!("cannot {verb} {}", self.path.display()))
    }
}

impl OpenFile {
    /// Returns `None` if the file was rotated, or something else has changed its length.
    fn if_untouched(self, path: &Path) -> Option<Self> {
        let is_same = FileStamp::of(path).is_ok_and(|now| now.same_file(&self.stamp) && now.len == self.len);
        is_same.then(|| Self { looked_at: Instant::now(), ..self })
    }

    /// Opens the file and repairs its end. It also returns the length up to which the file is confirmed.
    fn new(path: &Path, confirmed: Option<u64>, has_own_lines: bool) -> Result<(Self, u64)> {
        let folder = path.parent().context("it is no file")?;
        std::fs::create_dir_all(folder)?;
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o640).open(path)?;
        file.try_lock().context("something else is writing to it")?;
        // A new file's name must survive a power cut as its lines do.
        File::open(folder)?.sync_all()?;

        let len = file.metadata()?.len();
        let read = |from: u64, to: u64| {
            let mut bytes = vec![0; usize::try_from(to - from)?];
            file.read_exact_at(&mut bytes, from).map(|()| bytes).context("it cannot be read")
        };
        let starts_line = |at: u64| at == 0 || read(at - 1, at).is_ok_and(|byte| byte == b"\n");
        // If the length does not fit, the file is not the one that the cursor knew.
        let confirmed = confirmed.filter(|at| *at <= len && len - at <= LONGEST_BATCH && starts_line(*at));
        let start = match confirmed {
            Some(confirmed) => confirmed,
            None if starts_line(len) => len,
            None => {
                let from = len.saturating_sub(LONGEST_LINE);
                let last_break = read(from, len)?.iter().rposition(|byte| *byte == b'\n');
                last_break.map_or(from, |at| from + at as u64 + 1)
            }
        };

        let (unconfirmed, whole) = read_tail(&read(start, len)?, !has_own_lines && confirmed.is_some());
        let mut end = start + whole as u64;
        let ends_line = starts_line(end);
        if end < len {
            file.set_len(end)?;
        }
        if !ends_line {
            file.write_all(b"\n")?;
            end += 1;
        }
        let confirmed = if unconfirmed.is_empty() { end } else { start };
        Ok((
            Self { stamp: file.metadata()?.into(), file, len: end, looked_at: Instant::now(), unconfirmed },
            confirmed,
        ))
    }
}

/// JSON means the same without its line breaks. Other text that has any, or none of it, is written as JSON.
fn as_line(message: &Message) -> Option<String> {
    let Some(body) = &message.body else { return Some("null".into()) };
    let text = str::from_utf8(body).ok()?;
    Some(match text.contains(['\n', '\r', '\0']) || text.is_empty() {
        false => text.into(),
        true if message.is_json() => text.replace(['\n', '\r'], ""),
        true => serde_json::Value::from(text).to_string(),
    })
}

/// Returns feedweir's whole lines, and how many bytes to keep. Only what a crash can leave is cut off:
/// a line of feedweir's with no end, or the zeros of a block that never reached the disk.
/// With `are_messages`, each line is taken for feedweir's, and none is returned.
fn read_tail(tail: &[u8], are_messages: bool) -> (HashSet<Vec<u8>>, usize) {
    const STARTS: [&[u8]; 3] = [br#"{"seq""#, br#"{"specversion""#, &[0]];
    let (mut lines, mut keep) = (HashSet::new(), 0);
    for line in tail.split_inclusive(|byte| *byte == b'\n') {
        let is_ours = STARTS.iter().any(|start| line.starts_with(start) || start.starts_with(line));
        if (is_ours || are_messages) && (line.contains(&0) || !line.ends_with(b"\n")) {
            break;
        }
        lines.extend((is_ours && !are_messages).then(|| line.to_vec()));
        keep += line.len();
    }
    (lines, keep)
}

/// Returns `None` for a line that is not feedweir's after all.
fn seq_of(line: &[u8]) -> Option<Seq> {
    #[derive(Deserialize)]
    struct Line {
        seq: Option<Seq>,
        data: Option<Box<Self>>,
    }
    let Line { seq, data } = serde_json::from_slice(line).ok()?;
    seq.or_else(|| data?.seq)
}
