//! Calls a plugin: within its deadline, and once more on a fresh instance if it breaks.

use std::fmt::Display;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;
use tracing::warn;
use uuid::Uuid;
use wasmtime::component::{ComponentNamedList, Lift, Lower};

use super::abi::{EventIn, FeedIn, FilterVerdict, Function};
use super::failure::{Failure, sanitise};
use super::instance::{Instance, RoleFunction};
use super::output::Output;
use super::own_time::within_own_time;
use super::processing::{Lookup, Lookups, Published};
use crate::config::{Sandbox, Settings};
use crate::model::limits::{MESSAGES_PER_ENTRY, MIB, SELECTOR_BYTES};
use crate::model::text::count;
use crate::model::{Draft, Entry, Event, Fault, Feed, Link, Message, Reply, Role, Selector, Trace, Usage};
use crate::plugins::{Module, Plugin};

/// A filter gives its selector, or none. Without one it works all the same, so a fault here stops nothing.
/// The error omits its subject.
pub(crate) type Selecting = Result<Option<Arc<Selector>>, String>;

/// A plugin may say this of itself.
#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Description {
    pub version: Option<String>,
    pub summary: Option<String>,
    /// This is a JSON Schema.
    pub settings: Option<serde_json::Value>,
}

/// A step shows what one plugin said of one event.
#[derive(Clone, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub(crate) struct Step {
    pub plugin: String,
    pub role: String,
    pub verdict: String,
    pub log: Vec<String>,
    #[serde(flatten)]
    pub trace: Trace,
}

/// A runner's errors are sentences for an admin.
pub(crate) struct Runner {
    guard: CallGuard,
    /// The first call makes the instance. It is taken out for each call, so a cancelled call drops it.
    instance: Option<Box<Instance>>,
    last_breakdown: Option<String>,
    usage: Usage,
    is_trial: bool,
    is_watched: bool,
    /// While the runner is watched, the last call's verdict is kept here, with any stack.
    verdict: Option<(String, Vec<String>)>,
}

impl Runner {
    /// `user` says in the log whom the plugin works for.
    pub fn new(plugin: Plugin, user: impl Display) -> Self {
        let item = if plugin.role == Role::Processor { "entry" } else { "event" };
        let output = Output::new(format!("{user}, {plugin}"), item, plugin.settings.clone());
        let (guard, usage) = (CallGuard { plugin, output, lookups: Lookups::default() }, Usage::default());
        Self {
            guard,
            usage,
            instance: None,
            last_breakdown: None,
            is_trial: false,
            is_watched: false,
            verdict: None,
        }
    }

    /// Makes a runner that writes nothing to the log, and keeps its last [`Step`].
    pub fn for_trial(plugin: Plugin) -> Self {
        let mut runner = Self { is_trial: true, ..Self::new(plugin, "a trial") };
        runner.guard.output.stay_out_of_log();
        runner.watch(true);
        runner
    }

    /// A runner that is watched keeps its last [`Step`].
    pub fn watch(&mut self, is_watched: bool) {
        (self.is_watched, self.verdict) = (is_watched, None);
        self.guard.output.keep_lines(is_watched);
    }

    fn trace(&self, stack: Vec<String>) -> Trace {
        Trace { version: Some(self.plugin().module.version().into()), stack }
    }

    pub fn take_step(&mut self) -> Option<Step> {
        let ((verdict, stack), Plugin { name, role, .. }) = (self.verdict.take()?, self.plugin());
        let log = self.guard.output.kept_lines();
        Some(Step { plugin: name.clone(), role: role.to_string(), verdict, log, trace: self.trace(stack) })
    }

    pub fn take_usage(&mut self) -> Usage {
        std::mem::take(&mut self.usage)
    }

    pub fn plugin(&self) -> &Plugin {
        &self.guard.plugin
    }

    /// Returns the bytes that the instance holds, and why an instance last had to be replaced.
    pub fn health(&self) -> (usize, Option<&str>) {
        (self.instance.as_ref().map_or(0, |instance| instance.memory()), self.last_breakdown.as_deref())
    }

    /// Checks that the plugin has its role, starts and accepts its settings, and returns its selector if it
    /// has one. An error omits its subject.
    pub async fn verify(self) -> Result<Selecting, String> {
        let Plugin { role, module, .. } = self.plugin();
        if !module.roles.contains(role) {
            let roles: Vec<&str> = module.roles.iter().map(|role| role.as_str()).collect();
            return Err(format!("is a {}, not a {role}", roles.join(" and a ")));
        }
        let started = match self.guard.start().await {
            Err(Failure { is_breakdown: true, .. }) => self.guard.start().await,
            other => other,
        };
        let mut instance = started.map_err(|Failure { why, is_breakdown, .. }| match is_breakdown {
            false => format!("refuses its settings: {why}"),
            true => format!("cannot start: {why}"),
        })?;
        let answer = self.guard.watch_call(None, pin!(instance.selector())).await;
        Ok(match answer.and_then(|answer| answer.map_err(|why| self.guard.refused(&why))) {
            Ok(Some(selector)) if selector.size() > SELECTOR_BYTES => {
                Err(format!("has a selector that is larger than the limit of {} MiB", SELECTOR_BYTES / MIB))
            }
            Ok(Some(selector)) if selector.clauses.is_empty() => {
                Err("has a selector with no alternative".into())
            }
            Ok(selector) => Ok(selector.map(Arc::new)),
            Err(Failure { why, .. }) => Err(format!("cannot give its selector: {why}")),
        })
    }

    /// Asks a module that no route need use. An error omits its subject.
    pub async fn describe_module(
        name: &str,
        module: Arc<Module>,
        sandbox: Sandbox,
    ) -> Result<Option<Description>, String> {
        let (name, role, settings) = (name.into(), module.roles[0], Settings::default());
        Self::for_trial(Plugin { name, role, module, settings, sandbox }).describe().await
    }

    /// Asks an instance that has no settings. An error omits its subject.
    pub async fn describe(self) -> Result<Option<Description>, String> {
        let guard = &self.guard;
        let ask = async {
            let mut instance = guard
                .watch_call(None, pin!(Instance::new(&guard.plugin, &guard.output, &guard.lookups)))
                .await?;
            guard.watch_call(None, pin!(instance.description())).await?.map_err(|why| guard.refused(&why))
        };
        let json = ask.await.map_err(|Failure { why, .. }| format!("cannot describe itself: {why}"))?;
        let read = json.map(|json| serde_json::from_str(&json)).transpose();
        read.map_err(|error| format!("has a description that is not valid: {error}"))
    }

    pub async fn evaluate(&mut self, event: &Event) -> Result<FilterVerdict, Fault> {
        let id = &mut Uuid::encode_buffer();
        let id = &*event.id.hyphenated().encode_lower(id);
        let describe = |verdict: &FilterVerdict| match verdict {
            FilterVerdict::Keep(tags) if tags.is_empty() => "keep".into(),
            FilterVerdict::Keep(tags) => format!("keep, with the tags {}", tags.join(", ")),
            FilterVerdict::Drop(reason) => {
                format!("drop ({})", reason.as_deref().unwrap_or("no reason given"))
            }
        };
        let verdict = self.call(event, describe, |function| match *function {
            RoleFunction::Evaluate(function) => Some((function, (EventIn::new(event, id),))),
            _ => None,
        });
        verdict.await
    }

    pub async fn links(&mut self, event: &Event, feed: &Feed) -> Result<Vec<Link>, Fault> {
        let id = event.id.to_string();
        let describe = |links: &Vec<_>| count(links.len(), "link", "links");
        let links = self.call(event, describe, |function| match *function {
            RoleFunction::Links(function) => {
                Some((function, (EventIn::new(event, &id), FeedIn::new(feed, event))))
            }
            _ => None,
        });
        Ok(links.await?.into_iter().map(Into::into).collect())
    }

    pub async fn write(&mut self, event: &Event, feed: &Feed, draft: &Draft) -> Result<Vec<Draft>, Fault> {
        let id = event.id.to_string();
        let describe = |entries: &Vec<_>| count(entries.len(), "entry", "entries");
        let entries = self.call(event, describe, |function| match *function {
            RoleFunction::Write(function) => {
                Some((function, (EventIn::new(event, &id), FeedIn::new(feed, event), draft.clone().into())))
            }
            _ => None,
        });
        Ok(entries.await?.into_iter().map(Into::into).collect())
    }

    /// Sends the processor's lookups to `lookups`. The error names neither the plugin nor the entry.
    pub async fn process(
        &mut self,
        entry: &Entry,
        record: Option<&Reply>,
        lookups: mpsc::Sender<Lookup>,
    ) -> Result<Vec<Message>, Fault> {
        let id = entry.id.to_string();
        let describe = |messages: &Vec<_>| count(messages.len(), "message", "messages");
        *self.guard.lookups.to.lock() = Some(lookups);
        let messages = self
            .call_for(entry.id, &format!("entry {id}"), describe, |function| match *function {
                RoleFunction::Process(function) => {
                    Some((function, (Published::new(entry, &id), record.map(Into::into))))
                }
                _ => None,
            })
            .await;
        *self.guard.lookups.to.lock() = None;
        match messages? {
            all if all.len() <= MESSAGES_PER_ENTRY => Ok(all.into_iter().map(Into::into).collect()),
            all => {
                Err(format!("it made {} messages, and an entry may have {MESSAGES_PER_ENTRY}", all.len())
                    .into())
            }
        }
    }

    async fn call<P, V>(
        &mut self,
        event: &Event,
        describe: impl Fn(&V) -> String,
        prepare: impl Fn(&RoleFunction) -> Option<(Function<P, V>, P)>,
    ) -> Result<V, Fault>
    where
        P: ComponentNamedList + Lower,
        V: Lift + 'static,
    {
        let answer = self.call_for(event.id, event, describe, prepare).await;
        answer.map_err(|fault| Fault {
            sentence: format!("{} failed on {event}: {fault}", self.plugin()),
            ..fault
        })
    }

    /// `prepare` gives the function to call and its parameters, and `describe` puts its answer in words.
    async fn call_for<P, V>(
        &mut self,
        id: Uuid,
        item: &(impl Display + Sync),
        describe: impl Fn(&V) -> String,
        prepare: impl Fn(&RoleFunction) -> Option<(Function<P, V>, P)>,
    ) -> Result<V, Fault>
    where
        P: ComponentNamedList + Lower,
        V: Lift + 'static,
    {
        let mut is_retry = false;
        loop {
            let attempt = async {
                let mut instance = match self.instance.take() {
                    Some(instance) => instance,
                    None => Box::pin(self.guard.start()).await?,
                };
                let (function, parameters) = prepare(&instance.role_function)
                    .ok_or_else(|| self.guard.refused("it has another role"))?;
                let begun = Instant::now();
                let answer = self.guard.watch_call(Some(id), pin!(instance.call(function, parameters))).await;
                self.usage += Usage { calls: 1, seconds: begun.elapsed().as_secs_f64() };
                let answer = answer?;
                self.instance = Some(instance);
                answer.map_err(|why| self.guard.refused(&why))
            };
            match attempt.await {
                Ok(value) => {
                    if let Some(why) = self.last_breakdown.as_ref().filter(|_| is_retry && !self.is_trial) {
                        warn!("{} needed a fresh instance for {item}: {why}", self.plugin());
                    }
                    self.verdict = self
                        .is_watched
                        .then(|| (sanitise(&describe(&value), &self.plugin().settings), Vec::new()));
                    return Ok(value);
                }
                Err(Failure { why, is_breakdown: true, .. }) if !is_retry => {
                    (is_retry, self.last_breakdown) = (true, Some(why))
                }
                Err(Failure { why, stack, .. }) => {
                    self.verdict = self.is_watched.then(|| (format!("failed: {why}"), stack.clone()));
                    return Err(Fault { sentence: why, trace: self.trace(stack).into() });
                }
            }
        }
    }
}

/// Starts a plugin's instances, and watches over their calls.
struct CallGuard {
    plugin: Plugin,
    output: Output,
    lookups: Lookups,
}

impl CallGuard {
    async fn start(&self) -> Result<Box<Instance>, Failure> {
        let mut instance =
            self.watch_call(None, pin!(Instance::new(&self.plugin, &self.output, &self.lookups))).await?;
        let settings = self.plugin.settings.json();
        let answer =
            self.watch_call(None, pin!(instance.call(instance.configure, (settings.as_str(),)))).await?;
        answer.map(|()| Box::new(instance)).map_err(|why| self.refused(&why))
    }

    /// The call comes pinned, since its future is too large to copy for each event.
    async fn watch_call<T>(
        &self,
        event: Option<Uuid>,
        call: Pin<&mut impl Future<Output = wasmtime::Result<T>>>,
    ) -> Result<T, Failure> {
        let _ticking = self.plugin.module.ticker.during_call();
        self.output.begin_call(event);
        let deadline = self.plugin.sandbox.timeout.0;
        let result = within_own_time(deadline, &self.lookups.is_waiting, call).await;
        let last_line = self.output.end_call();
        match result {
            Some(result) => result.map_err(|error| Failure::of_error(error, last_line, self.plugin.role)),
            None => Err(Failure::breakdown(format!("it timed out after {deadline:?}"))),
        }
    }

    fn refused(&self, why: &str) -> Failure {
        Failure::refused(why, &self.plugin.settings)
    }
}
