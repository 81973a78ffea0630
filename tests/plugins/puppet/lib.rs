//! A plugin for tests, in all four roles. It does what its settings and the event tell it to.

use std::cell::Cell;
use std::hint::black_box;

use feedweir_plugin::{
    Entry, Event, Feed, FeedBuilder, FeedWriter, Filter, Link, Message, Processor, Published, Reply, Result,
    Selector, Server, Servers, Test, Verdict, export_feed_builder, export_feed_writer, export_filter,
    export_processor, log,
};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Puppet {
    /// The filter's tag, and a mark on what the builder and the writer make.
    #[serde(alias = "clinic")]
    tag: Option<String>,
    /// A trick for `configure`.
    on_configure: Option<String>,
    /// A trick for every event.
    always: Option<String>,
    /// Ignores the events' attribute `trick`.
    mended: bool,
    /// An instance traps once it has been called so many times.
    worn_after: Option<u32>,
    /// The filter's selector claims that it keeps only the events whose `ward` is one of these.
    selects: Option<Vec<String>>,
    #[serde(skip)]
    calls: Cell<u32>,
}

impl Puppet {
    fn start(&self) -> Result<()> {
        self.on_configure.as_deref().map_or(Ok(()), perform)
    }

    fn act(&self, event: &Event) -> Result<()> {
        self.calls.set(self.calls.get() + 1);
        assert!(self.worn_after.is_none_or(|calls| self.calls.get() <= calls), "worn out");
        self.always
            .as_deref()
            .into_iter()
            .chain(event.attribute("trick").filter(|_| !self.mended))
            .try_for_each(perform)
    }
}

fn perform(trick: &str) -> Result<()> {
    let (name, argument) = trick.split_once(':').unwrap_or((trick, "0"));
    let number = || argument.parse::<usize>();
    match name {
        "error" => return Err(format!("the puppet says {argument}").into()),
        "panic" => panic!("the puppet panicked"),
        "loop" => while black_box(true) {},
        "recurse" => _ = black_box(recurse(number()?)),
        "memory" => drop(black_box(Vec::<u8>::with_capacity(number()? << 20))),
        "log" => (0..number()?).for_each(|line| log::info(&format!("logged line {line}"))),
        "say" => log::warn(argument),
        "print" => (0..number()?).for_each(|line| wasi::print(&format!("printed line {line}\n"))),
        "sleep" => wasi::sleep(number()? as u64),
        "fail_between" => {
            let (from, to) = argument.split_once('-').ok_or("no range")?;
            if (from.parse()?..to.parse()?).contains(&wasi::now_millis()) {
                return Err("it is out of order".into());
            }
        }
        "file" if !wasi::has_folder() => return Err("there is no folder to open a file in".into()),
        "environment" if wasi::variables() == 0 => return Err("there is no environment".into()),
        _ => {}
    }
    Ok(())
}

/// Uses the call stack alone, and none of the memory.
#[inline(never)]
fn recurse(depth: usize) -> usize {
    if depth == 0 { wasi::variables() } else { recurse(depth - 1).rotate_left(1) ^ depth }
}

impl Filter for Puppet {
    fn configure(&mut self) -> Result<()> {
        self.start()
    }

    fn evaluate(&self, event: &Event) -> Result<Verdict> {
        self.act(event)?;
        if let Some(reason) = event.attribute("drop") {
            return Ok(Verdict::drop(reason));
        }
        let long = event.attribute("tag-bytes").map(str::parse).transpose()?.map(|bytes| "x".repeat(bytes));
        Ok(Verdict::Keep(self.tag.clone().into_iter().chain(long).collect()))
    }

    fn select(&self) -> Option<Selector> {
        Some(Selector::when([Test::attribute("ward", self.selects.as_ref()?)]))
    }
}

impl FeedBuilder for Puppet {
    fn configure(&mut self) -> Result<()> {
        self.start()
    }

    fn links(&self, event: &Event, feed: &Feed) -> Result<Vec<Link>> {
        self.act(event)?;
        let own = event.attribute("href").or(self.tag.as_deref()).unwrap_or("/built");
        Ok(feed.links(event).into_iter().chain([Link::new("puppet", own)]).collect())
    }
}

impl FeedWriter for Puppet {
    fn configure(&mut self) -> Result<()> {
        self.start()
    }

    fn write(&self, event: &Event, feed: &Feed, mut draft: Entry) -> Result<Vec<Entry>> {
        self.act(event)?;
        draft.title = self.tag.clone().unwrap_or(draft.title);
        draft.tags.extend(event.attribute("add-tag").map(String::from));
        draft.content = event.attribute("content").map(String::from);
        if let Some(bytes) = event.attribute("entry-bytes") {
            let links = draft.links.iter().map(|link| link.name.len() + link.href.len()).sum::<usize>();
            let named =
                [&draft.kind, &draft.action, &draft.uuid, &draft.title, &draft.category].map(String::len);
            draft.content = Some("x".repeat(bytes.parse::<usize>()? - links - named.iter().sum::<usize>()));
        }
        if event.attribute("echo").is_some() {
            let templates: Vec<_> = feed.link_templates.iter().map(|link| [&link.name, &link.href]).collect();
            let feed = json!({"title": feed.title, "category": feed.category, "templates": templates, "config": feed.read_config::<Value>()?});
            let Event { id, source, subject, time, attributes, .. } = event;
            let seen = json!({"id": id, "source": source, "subject": subject, "time": time, "attributes": attributes, "feed": feed});
            draft.content = Some(seen.to_string());
        }
        Ok(vec![draft; event.attribute("copies").map_or(Ok(1), str::parse)?])
    }
}

impl Processor for Puppet {
    fn configure(&mut self) -> Result<()> {
        self.start()
    }

    fn process(&self, entry: &Published, record: Option<Reply>, servers: &Servers) -> Result<Vec<Message>> {
        self.act(&Event::default().with_attribute("trick", entry.attribute("trick").unwrap_or_default()))?;
        let text = |reply: &Reply| String::from_utf8_lossy(&reply.body).into_owned();
        if let Some(reply) = entry
            .attribute("needs")
            .map(|path| servers.get(Server::Destination, path))
            .transpose()?
            .filter(|reply| reply.status != 200)
        {
            reply.json::<Value>()?;
        }
        let mut replies = Vec::new();
        for (name, server) in [("ask-fetch", Server::Fetch), ("ask-destination", Server::Destination)] {
            for path in entry.attribute(name).into_iter().flat_map(|paths| paths.split(' ')) {
                let reply =
                    servers.get(server, path).map(|reply| format!("{} {}", reply.status, text(&reply)));
                replies.push(reply.unwrap_or_else(|why| why.to_string()));
            }
        }
        if let Some(record) = record.as_ref().filter(|_| entry.attribute("blurt").is_some()) {
            log::error(&text(record));
            return Err(format!("it cannot make sense of {}", text(record)).into());
        }
        let [method, path, key] =
            ["method", "path", "key"].map(|name| entry.attribute(name).map(String::from));
        let header = entry.attribute("header").and_then(|header| header.split_once(':'));
        let headers = Vec::from_iter(header.map(|(name, value)| (name.into(), value.into())));
        let message = |copy: usize| {
            let seen = json!({"id": entry.id, "uuid": entry.uuid, "subject": entry.subject, "action": entry.action, "tag": self.tag,
                "copy": copy, "record": record.as_ref().map(text), "replies": replies});
            let (method, path, key, headers) = (method.clone(), path.clone(), key.clone(), headers.clone());
            Message { body: seen.to_string().into(), method, path, key, headers }
        };
        Ok((0..entry.attribute("copies").map_or(Ok(1), str::parse)?).map(message).collect())
    }
}

export_filter!(Puppet);
export_processor!(Puppet);
export_feed_builder!(Puppet);
export_feed_writer!(Puppet);

/// WASI 0.1, which the host adapts: this target's standard library would never call it.
mod wasi {
    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    unsafe extern "C" {
        fn fd_write(fd: u32, vectors: *const [usize; 2], count: usize, written: *mut usize) -> u32;
        fn fd_prestat_get(fd: u32, about: *mut [u32; 2]) -> u32;
        fn environ_sizes_get(count: *mut usize, bytes: *mut usize) -> u32;
        fn clock_time_get(clock: u32, precision: u64, time: *mut u64) -> u32;
        fn poll_oneoff(
            subscriptions: *const [u64; 6],
            events: *mut [u64; 4],
            count: usize,
            ready: *mut usize,
        ) -> u32;
    }

    pub fn print(text: &str) {
        unsafe { fd_write(1, &[text.as_ptr() as usize, text.len()], 1, &mut 0) };
    }

    pub fn has_folder() -> bool {
        unsafe { fd_prestat_get(3, &mut [0; 2]) == 0 }
    }

    #[inline(never)]
    pub fn variables() -> usize {
        let mut count = 0;
        unsafe { environ_sizes_get(&mut count, &mut 0) };
        count
    }

    pub fn now_millis() -> u64 {
        let mut nanos = 0;
        unsafe { clock_time_get(0, 1, &mut nanos) };
        nanos / 1_000_000
    }

    pub fn sleep(millis: u64) {
        let on_the_monotonic_clock = [0, 0, 1, millis * 1_000_000, 0, 0];
        unsafe { poll_oneoff(&on_the_monotonic_clock, &mut [0; 4], 1, &mut 0) };
    }
}
