//! Takes what a plugin logs or prints to feedweir's log, within bounds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tracing::{debug, error, info, warn};
use uuid::Uuid;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};

use super::abi::Level;
use crate::config::Settings;
use crate::model::limits::MIB;
use crate::model::text::cut;

const LINE_BYTES: usize = 1000;
/// This is enough for a stack trace. Further lines are left out, which fails nothing.
const SHOWN_PER_SECOND: u32 = 100;
const KEPT_LINES: usize = 30;
/// Past either of these in one call, the plugin is taken to be out of control.
const LINES_PER_CALL: usize = 10_000;
const BYTES_PER_CALL: usize = 4 * MIB;

#[derive(Debug, thiserror::Error)]
#[error("it flooded the log: more than {LINES_PER_CALL} lines or {} MiB in one call", BYTES_PER_CALL / MIB)]
pub(crate) struct Flood;

/// The output and its limits outlive instances, so that a plugin gains nothing by crashing.
#[derive(Clone)]
pub(crate) struct Output {
    state: Arc<Mutex<State>>,
}

struct State {
    label: String,
    /// A call is for an "event" or for an "entry".
    item: &'static str,
    settings: Settings,
    second: Instant,
    shown: u32,
    /// While someone watches, the last call's lines are kept here.
    kept: Option<Vec<String>>,
    /// A trial's lines stay out of the log.
    is_trial: bool,
    call: Call,
}

#[derive(Default)]
struct Call {
    event: Option<Uuid>,
    lines: usize,
    bytes: usize,
    /// The plugin has printed these bytes, with no line break yet.
    unfinished: Vec<u8>,
    last_line: Option<String>,
}

impl Output {
    pub fn new(label: String, item: &'static str, settings: Settings) -> Self {
        let state = State {
            label,
            item,
            settings,
            second: Instant::now(),
            shown: 0,
            kept: None,
            is_trial: false,
            call: Call::default(),
        };
        Self { state: Arc::new(Mutex::new(state)) }
    }

    pub fn begin_call(&self, event: Option<Uuid>) {
        let mut state = self.state.lock();
        state.call = Call { event, ..Call::default() };
        state.kept.iter_mut().for_each(Vec::clear);
    }

    pub fn keep_lines(&self, keeps: bool) {
        self.state.lock().kept = keeps.then(Vec::new);
    }

    pub fn stay_out_of_log(&self) {
        self.state.lock().is_trial = true;
    }

    pub fn kept_lines(&self) -> Vec<String> {
        self.state.lock().kept.clone().unwrap_or_default()
    }

    /// Gives the last line of the call: after a trap, that is usually the reason.
    pub fn end_call(&self) -> Option<String> {
        let mut state = self.state.lock();
        state.finish_line();
        state.call.last_line.take()
    }

    pub fn log(&self, level: Level, message: &str) -> wasmtime::Result<()> {
        let mut state = self.state.lock();
        state.charge(1, message.len())?;
        state.show(level, message);
        Ok(())
    }
}

impl State {
    fn charge(&mut self, lines: usize, bytes: usize) -> Result<(), Flood> {
        self.call.lines += lines;
        self.call.bytes += bytes;
        if self.call.lines > LINES_PER_CALL || self.call.bytes > BYTES_PER_CALL { Err(Flood) } else { Ok(()) }
    }

    fn print(&mut self, bytes: &[u8]) -> Result<(), Flood> {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            let ends_line = part.ends_with(b"\n");
            self.charge(ends_line.into(), part.len())?;
            self.call.unfinished.extend_from_slice(part);
            if ends_line {
                self.finish_line();
            }
        }
        Ok(())
    }

    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.call.unfinished);
        if !line.trim_ascii().is_empty() {
            self.show(Level::Info, String::from_utf8_lossy(&line).trim_end());
        }
    }

    fn show(&mut self, level: Level, message: &str) {
        let is_logged = !self.is_trial && (level != Level::Debug || tracing::enabled!(tracing::Level::DEBUG));
        if !is_logged && self.kept.is_none() {
            return;
        }
        let line = cut(&self.settings.redact(message), LINE_BYTES).into_owned();
        if let Some(kept) = &mut self.kept {
            let level = ["debug", "info", "warn", "error"][level as usize];
            kept.extend((kept.len() < KEPT_LINES).then(|| format!("{level}: {line}")));
        }
        if !is_logged {
            self.call.last_line = Some(line);
            return;
        }
        if self.second.elapsed() >= Duration::from_secs(1) {
            (self.second, self.shown) = (Instant::now(), 0);
        }
        self.shown = self.shown.saturating_add(1);
        if self.shown <= SHOWN_PER_SECOND + 1 {
            let who = match self.call.event {
                Some(event) => format!("{}, {} {event}", self.label, self.item),
                None => self.label.clone(),
            };
            match level {
                _ if self.shown > SHOWN_PER_SECOND => {
                    warn!("{who}: more than {SHOWN_PER_SECOND} lines in a second; the rest are left out");
                }
                Level::Debug => debug!("{who}: {line}"),
                Level::Info => info!("{who}: {line}"),
                Level::Warn => warn!("{who}: {line}"),
                Level::Error => error!("{who}: {line}"),
            }
        }
        self.call.last_line = Some(line);
    }
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 would use it, and plugins do not get that.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.state.lock().print(&bytes).map_err(|flood| StreamError::Trap(flood.into()))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 * 1024)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}
