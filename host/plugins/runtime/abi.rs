//! Restates `wit/plugin.wit` as Rust types. Generated bindings would own their strings, and copy each event
//! once more on its way into each plugin. wasmtime checks these against every component.

use wasmtime::component::{ComponentType, Lift, Linker, Lower, TypedFunc, WasmStr};

use super::instance::Host;
use crate::model::{self, Role, selector};

/// wasmtime takes any 1.x of an interface for the version that is named here.
pub(crate) const DESCRIPTION: &str = "feedweir:plugin/description@1.1.0";
pub(crate) const SELECTOR: &str = "feedweir:plugin/selector@1.1.0";

pub(crate) fn interface(role: Role) -> String {
    format!("feedweir:plugin/{role}@1.1.0")
}

pub(crate) type Function<Parameters, Value> = TypedFunc<Parameters, (Result<Value, String>,)>;

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct LinkIn<'a> {
    name: &'a str,
    href: &'a str,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct EventIn<'a> {
    id: &'a str,
    source: &'a str,
    kind: &'a str,
    action: &'a str,
    uuid: &'a str,
    subject: Option<&'a str>,
    time: &'a str,
    attributes: &'a [(String, String)],
    title: Option<&'a str>,
    links: Vec<LinkIn<'a>>,
    tags: &'a [String],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct FeedIn<'a> {
    title: &'a str,
    category: &'a str,
    #[component(name = "link-templates")]
    link_templates: Vec<LinkIn<'a>>,
    config: &'a str,
}

#[derive(ComponentType, Lift, Lower)]
#[component(record)]
pub(crate) struct Link {
    name: String,
    href: String,
}

#[derive(ComponentType, Lift, Lower)]
#[component(record)]
pub(crate) struct Entry {
    kind: String,
    action: String,
    uuid: String,
    title: String,
    category: String,
    links: Vec<Link>,
    tags: Vec<String>,
    attributes: Vec<(String, String)>,
    content: Option<String>,
}

#[derive(ComponentType, Lift)]
#[component(variant)]
pub(crate) enum FilterVerdict {
    #[component(name = "keep")]
    Keep(Vec<String>),
    #[component(name = "drop")]
    Drop(Option<String>),
}

#[derive(ComponentType, Lift)]
#[component(variant)]
pub(crate) enum Field {
    #[component(name = "source")]
    Source,
    #[component(name = "kind")]
    Kind,
    #[component(name = "action")]
    Action,
    #[component(name = "uuid")]
    Uuid,
    #[component(name = "subject")]
    Subject,
    #[component(name = "tag")]
    Tag,
    #[component(name = "attribute")]
    Attribute(String),
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Test {
    field: Field,
    #[component(name = "any-of")]
    any_of: Vec<String>,
    #[component(name = "or-absent")]
    or_absent: bool,
}

#[derive(Clone, Copy, PartialEq, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[expect(dead_code, reason = "wasmtime makes them from their numbers")]
pub(crate) enum Level {
    #[component(name = "debug")]
    Debug,
    #[component(name = "info")]
    Info,
    #[component(name = "warn")]
    Warn,
    #[component(name = "error")]
    Error,
}

pub(crate) fn add_log(linker: &mut Linker<Host>) -> wasmtime::Result<()> {
    let mut interface = linker.instance("feedweir:plugin/log@1.1.0")?;
    interface.func_wrap("log", |store, (level, message): (Level, WasmStr)| {
        store.data().output.log(level, &message.to_str(&store)?)
    })
}

pub(super) fn links_in(links: &[model::Link]) -> Vec<LinkIn<'_>> {
    links.iter().map(|link| LinkIn { name: &link.name, href: &link.href }).collect()
}

impl<'a> EventIn<'a> {
    pub fn new(event: &'a model::Event, id: &'a str) -> Self {
        Self {
            id,
            source: &event.source,
            kind: &event.kind,
            action: &event.action,
            uuid: &event.uuid,
            subject: event.subject.as_deref(),
            time: event.time.as_str(),
            attributes: &event.attributes,
            title: event.title.as_deref(),
            links: links_in(&event.links),
            tags: &event.tags,
        }
    }
}

impl<'a> FeedIn<'a> {
    pub fn new(feed: &'a model::Feed, event: &'a model::Event) -> Self {
        Self {
            title: feed.title_for(event),
            category: feed.category_for(event),
            link_templates: links_in(&feed.link_templates),
            config: &feed.config,
        }
    }
}

impl From<Test> for selector::Test {
    fn from(Test { field, any_of, or_absent }: Test) -> Self {
        let field = match field {
            Field::Source => selector::Field::Source,
            Field::Kind => selector::Field::Kind,
            Field::Action => selector::Field::Action,
            Field::Uuid => selector::Field::Uuid,
            Field::Subject => selector::Field::Subject,
            Field::Tag => selector::Field::Tag,
            Field::Attribute(name) => selector::Field::Attribute(name),
        };
        Self { field, any_of: any_of.iter().map(|text| selector::Pattern::new(text)).collect(), or_absent }
    }
}

impl From<Link> for model::Link {
    fn from(Link { name, href }: Link) -> Self {
        Self { name: name.into(), href }
    }
}

impl From<model::Draft> for Entry {
    fn from(draft: model::Draft) -> Self {
        let model::Draft { kind, action, uuid, title, category, links, tags, attributes, content } = draft;
        let links =
            links.into_iter().map(|model::Link { name, href }| Link { name: name.into(), href }).collect();
        let tags = tags.into_iter().map(|tag| tag.value).collect();
        let [kind, action, title, category] = [kind, action, title, category].map(String::from);
        Self { kind, action, uuid, title, category, links, tags, attributes, content }
    }
}

impl From<Entry> for model::Draft {
    fn from(entry: Entry) -> Self {
        let Entry { kind, action, uuid, title, category, links, tags, attributes, content } = entry;
        let links = links.into_iter().map(Into::into).collect();
        let tags = tags.into_iter().map(|value| model::Tag { value, filter: None }).collect();
        let [kind, action, title, category] = [kind, action, title, category].map(model::Word::from);
        Self { kind, action, uuid, title, category, links, tags, attributes, content }
    }
}
