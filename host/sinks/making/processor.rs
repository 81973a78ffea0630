//! Calls a sink's processor, and makes the lookups that it asks for.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::instrument::WithSubscriber;

use super::Unmade;
use super::fetch::{Fetcher, is_about_request, outage, reply};
use crate::model::limits::LOOKUPS_PER_ENTRY;
use crate::model::{Confidential, Entry, Fault, Message, Reply, Server};
use crate::plugins::{Lookup, Plugin, Runner};
use crate::publishing::Outgoing;
use crate::sinks::address::below;
use crate::sinks::connector::{Blame, SinkContext};
use crate::sinks::placeholders::Placeholders;

/// A processor comes with the threads to run it on, which are not those that serve HTTP.
pub(in crate::sinks) type Threaded<'a> = (&'a Plugin, &'a Handle);

pub(super) struct Processor<'a> {
    plugin: &'a Plugin,
    threads: &'a Handle,
    context: SinkContext<'a>,
    /// There are as many runners as there have been calls at once.
    idle: Mutex<Vec<Runner>>,
    /// On each server, the lookup of this path for this entry was the last to find something.
    last_found: Mutex<HashMap<Server, (Arc<Entry>, String)>>,
}

/// The runner comes back with what the processor gave.
type Processed = (Runner, Result<Vec<Message>, Fault>);

/// Calls a processor on `threads`, and has `answer` give each of its lookups the reply or the error that it gets.
/// If that fails, the call is given up.
pub(crate) async fn process<E: From<anyhow::Error>, F: Future<Output = Result<Result<Reply, String>, E>>>(
    mut runner: Runner,
    threads: &Handle,
    (entry, record): (Arc<Entry>, Option<Reply>),
    mut answer: impl FnMut(Server, String) -> F,
) -> Result<Processed, E> {
    let ((ask, mut asked), mut count) = (mpsc::channel(1), 0);
    let mut call = pin!(AbortOnDropHandle::new(
        threads.spawn(
            async move {
                let messages = runner.process(&entry, record.as_ref(), ask).await;
                (runner, messages)
            }
            .with_current_subscriber()
        )
    ));
    loop {
        tokio::select! {
            done = &mut call => return Ok(done.map_err(anyhow::Error::from)?),
            Some(Lookup { server, path, answer: to }) = asked.recv() => {
                count += 1;
                let too_many = || Err(format!("an entry may need {LOOKUPS_PER_ENTRY} lookups"));
                let _ = to.send(if count > LOOKUPS_PER_ENTRY { too_many() } else { answer(server, path).await? });
            }
        }
    }
}

impl<'a> Processor<'a> {
    pub fn new((plugin, threads): Threaded<'a>, context: SinkContext<'a>) -> Self {
        Self { plugin, threads, context, idle: Mutex::default(), last_found: Mutex::default() }
    }

    pub async fn messages(
        &self,
        entry: &Arc<Entry>,
        record: Option<Reply>,
        fetcher: Option<&Fetcher<'_>>,
    ) -> Result<Vec<Message>, Unmade> {
        let (SinkContext { sink, monitor, .. }, plugin) = (self.context, self.plugin);
        let runner = self.idle.lock().pop().unwrap_or_else(|| match sink.log_patient_data {
            true => Runner::new(plugin.clone(), &monitor.stage),
            false => Runner::for_trial(plugin.clone()),
        });
        let lacking = &Mutex::new(None);
        let look_up = |server, path: String| async move {
            let failed = |unmade: Unmade| unmade.context(format!("a lookup by {plugin} has failed"));
            let answer = self.look_up(entry, fetcher, server, &path).await.map_err(failed)?;
            match answer.as_ref().map(|reply| reply.status) {
                Ok(200..300) => _ = self.last_found.lock().insert(server, (entry.clone(), path)),
                Ok(_) => *lacking.lock() = Some(server),
                Err(_) => {}
            }
            Ok::<_, Unmade>(answer)
        };
        let (mut runner, messages) =
            process(runner, self.threads, (entry.clone(), record.clone()), look_up).await?;
        let usage = runner.take_usage();
        monitor.update(|own| {
            *own.plugins.get_or_insert_default().entry(plugin.name.clone()).or_default() += usage
        });
        self.idle.lock().push(runner);
        let Fault { sentence: details, trace } = match messages {
            Ok(messages) => return Ok(messages),
            Err(fault) => fault,
        };
        let mut failure = Confidential { what: format!("{plugin} failed"), details };
        record.iter().for_each(|record| failure.cut_at_quote_of(&record.body));
        let error = match sink.log_patient_data {
            true => Fault { sentence: format!("{}: {}", failure.what, failure.details), trace }.into(),
            false => anyhow::Error::from(Fault { sentence: String::new(), trace }).context(failure),
        };
        let Some(server) = *lacking.lock() else { return Err(Unmade::refused(Blame::Item, error)) };
        // A server that is starting has nothing at all, and no entry is at fault for that.
        let witness = self.last_found.lock().get(&server).cloned();
        let is_up = match witness {
            Some((other, path)) => {
                self.look_up(&other, fetcher, server, &path).await?.is_ok_and(|own| own.status < 300)
            }
            None => false,
        };
        Err(match is_up {
            true => Unmade::refused(Blame::Item, error),
            false => Unmade::refused(
                Blame::Unclear,
                error.context(format!("the {server} server lacks what was looked up, and may be down")),
            ),
        })
    }

    async fn look_up(
        &self,
        entry: &Entry,
        fetcher: Option<&Fetcher<'_>>,
        server: Server,
        path: &str,
    ) -> Result<Result<Reply, String>, Unmade> {
        let session =
            if server == Server::Fetch { fetcher.map(|own| &own.session) } else { self.context.session };
        let Some(session) = session else {
            return Ok(Err(format!("this sink has no {server} server to ask")));
        };
        let (remote, item) = (session.remote(), &Outgoing::Entry(entry.clone()));
        let headers = Placeholders { sink: self.context.sink, item }.headers(&remote.headers);
        let url = below(&Placeholders::fixed_start(&remote.url), server, path)
            .map_err(|why| format!("the path {why}"));
        let (url, headers) = match url.and_then(|url| Ok((url, headers?))) {
            Ok(request) => request,
            Err(why) => return Ok(Err(why)),
        };
        let get = |client: &reqwest::Client| {
            headers
                .iter()
                .fold(client.get(url.clone()), |get, (name, value)| get.header(name, value.as_bytes()))
        };
        let response = session.send_without_headers(get).await?;
        match response.status() {
            // A processor might take a missing right for a missing code.
            reqwest::StatusCode::FORBIDDEN => {
                Err(Unmade::refused(Blame::Unclear, session.refusal(response).await))
            }
            status if status.is_success() || is_about_request(status) => {
                reply(session, response).await.map(Ok)
            }
            _ => Err(outage(session, response).await),
        }
    }
}
