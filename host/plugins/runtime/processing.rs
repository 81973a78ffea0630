//! Restates the processor's part of the WIT, and hands its lookups to whoever has called it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use wasmtime::component::{ComponentType, Lift, Linker, Lower};
use wasmtime::error::Context;

use super::abi::{LinkIn, links_in};
use super::instance::Host;
use crate::model::{self, Entry};

/// A processor waits for the answer to this. An error is one that it may handle itself.
pub(crate) struct Lookup {
    pub server: model::Server,
    pub path: String,
    pub answer: oneshot::Sender<Result<model::Reply, String>>,
}

/// A runner shares this with each of its instances.
#[derive(Clone, Default)]
pub(crate) struct Lookups {
    /// Only a call of `process` has someone to ask.
    pub to: Arc<Mutex<Option<mpsc::Sender<Lookup>>>>,
    /// While this is true, the call's time does not run.
    pub is_waiting: Arc<AtomicBool>,
}

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "wasmtime makes them from their numbers")]
enum Server {
    #[component(name = "fetch")]
    Fetch,
    #[component(name = "destination")]
    Destination,
}

#[derive(ComponentType, Lift, Lower)]
#[component(variant)]
pub(crate) enum Body {
    #[component(name = "text")]
    Text(String),
    #[component(name = "bytes")]
    Bytes(Vec<u8>),
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Reply {
    status: u16,
    #[component(name = "content-type")]
    content_type: Option<String>,
    body: Body,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Published<'a> {
    id: &'a str,
    kind: &'a str,
    action: &'a str,
    uuid: &'a str,
    subject: Option<&'a str>,
    time: &'a str,
    title: &'a str,
    category: &'a str,
    links: Vec<LinkIn<'a>>,
    tags: Vec<&'a str>,
    attributes: &'a [(String, String)],
    content: Option<&'a str>,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Message {
    body: Body,
    method: Option<String>,
    path: Option<String>,
    key: Option<String>,
    headers: Vec<(String, String)>,
}

pub(super) fn add_lookup(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    let mut interface = linker.instance("feedweir:plugin/lookup@1.1.0")?;
    interface.func_wrap_async("get", |store, (server, path): (Server, String)| {
        let lookups = store.data().lookups.clone();
        Box::new(async move { Ok((lookups.get(server, path).await?,)) })
    })
}

impl Lookups {
    async fn get(&self, server: Server, path: String) -> wasmtime::Result<Result<Reply, String>> {
        let Some(to) = self.to.lock().clone() else {
            return Ok(Err("only a processor may ask for something, and only in `process`".into()));
        };
        let server = [model::Server::Fetch, model::Server::Destination][server as usize];
        let (answer, answered) = oneshot::channel();
        self.is_waiting.store(true, Ordering::Relaxed);
        let _ = to.send(Lookup { server, path, answer }).await;
        let answered = answered.await;
        self.is_waiting.store(false, Ordering::Relaxed);
        Ok(answered.context("its lookup got no answer")?.map(|reply| Reply::from(&reply)))
    }
}

impl<'a> Published<'a> {
    pub fn new(Entry { body, subject, time, .. }: &'a Entry, id: &'a str) -> Self {
        Self {
            id,
            kind: &body.kind,
            action: &body.action,
            uuid: &body.uuid,
            subject: subject.as_deref(),
            time: time.as_str(),
            title: &body.title,
            category: &body.category,
            links: links_in(&body.links),
            tags: body.tags.iter().map(|tag| tag.value.as_str()).collect(),
            attributes: &body.attributes,
            content: body.content.as_deref(),
        }
    }
}

impl From<&model::Reply> for Reply {
    fn from(model::Reply { status, media_type, body }: &model::Reply) -> Self {
        let body =
            String::from_utf8(body.to_vec()).map_or_else(|other| Body::Bytes(other.into_bytes()), Body::Text);
        Self { status: *status, content_type: media_type.clone(), body }
    }
}

impl From<Message> for model::Message {
    fn from(Message { body, method, path, key, headers }: Message) -> Self {
        let body = match body {
            Body::Text(text) => text.into(),
            Body::Bytes(bytes) => bytes.into(),
        };
        Self::new(body, [method, path, key], headers)
    }
}
