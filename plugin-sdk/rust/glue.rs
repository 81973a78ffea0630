//! Joins the traits to the generated bindings. Only the macros use it; it may change at any time.

use std::cell::RefCell;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::{
    Entry, Event, Feed, FeedBuilder, FeedWriter, Field, Filter, Link, Message, Processor, Published, Reply,
    Server, Servers, Test, Verdict,
};
use builder::exports::feedweir::plugin::feed_builder as builder_interface;
use filter::exports::feedweir::plugin::{filter as filter_interface, selector};
use imports::feedweir::plugin::types as wit;
use processor::exports::feedweir::plugin::processor as processor_interface;
use processor::feedweir::plugin::lookup;
use writer::exports::feedweir::plugin::feed_writer as writer_interface;

pub(crate) use imports::feedweir::plugin::log;

pub mod imports {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package feedweir:sdk;
                 world imports { import feedweir:plugin/types@1.1.0; import feedweir:plugin/log@1.1.0; }",
        generate_all,
        generate_unused_types: true,
    });
}

pub mod description {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package feedweir:sdk; world description { export feedweir:plugin/description@1.1.0; }",
        generate_all,
        pub_export_macro: true,
    });
    pub use exports::feedweir::plugin::description::Guest;

    /// The schema's own description, which is the doc comment of the plugin's struct, is the summary.
    pub fn describe(version: &str, schema: impl serde::Serialize) -> Result<String, String> {
        let schema = serde_json::to_value(schema).map_err(|e| e.to_string())?;
        let version = Some(version).filter(|version| *version != "0.0.0");
        Ok(serde_json::json!({"version": version, "summary": schema["description"], "settings": schema})
            .to_string())
    }
}

macro_rules! world {
    ($module:ident, $world:literal) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "../../wit",
                world: $world,
                pub_export_macro: true,
                with: {
                    "feedweir:plugin/types@1.1.0": crate::glue::imports::feedweir::plugin::types,
                    "feedweir:plugin/log@1.1.0": crate::glue::imports::feedweir::plugin::log,
                },
            });
        }
    };
}
world!(filter, "selecting-filter-plugin");
world!(builder, "feed-builder-plugin");
world!(writer, "feed-writer-plugin");
world!(processor, "processor-plugin");

pub struct Export<T>(PhantomData<T>);

thread_local! {
    /// feedweir uses each instance in one role, so one place is enough.
    static PLUGIN: RefCell<Option<Box<dyn std::any::Any>>> = const { RefCell::new(None) };
}

fn configure<T: DeserializeOwned + 'static>(
    settings: &str,
    prepare: fn(&mut T) -> crate::Result<()>,
) -> Result<(), String> {
    std::panic::set_hook(Box::new(|panic| crate::log::error(&panic.to_string())));
    // By way of a value, so that an error gives no place in a JSON text that the admin never saw.
    let settings: serde_json::Value = serde_json::from_str(settings).map_err(|e| e.to_string())?;
    let none = settings.as_object().is_some_and(serde_json::Map::is_empty);
    // `struct Plugin;` has no settings, which serde spells as null.
    let unit = T::deserialize(serde_json::Value::Null).ok().filter(|_| none);
    let read = unit.map_or_else(|| serde_path_to_error::deserialize(settings), Ok);
    let mut plugin = read.map_err(|error| match (error.path().to_string(), error.inner().to_string()) {
        (key, why) if key == "." || why.contains(&format!("`{key}`")) => why,
        (key, why) => format!("`{key}`: {why}"),
    })?;
    prepare(&mut plugin).map_err(|e| e.to_string())?;
    PLUGIN.set(Some(Box::new(plugin)));
    Ok(())
}

fn call<T: 'static, R>(body: impl FnOnce(&T) -> crate::Result<R>) -> Result<R, String> {
    PLUGIN.with_borrow(|plugin| {
        let plugin = plugin.as_ref().and_then(|plugin| plugin.downcast_ref());
        body(plugin.ok_or("the plugin was called before it was configured")?).map_err(|e| e.to_string())
    })
}

impl<T: Filter + 'static> filter_interface::Guest for Export<T> {
    fn configure(settings: String) -> Result<(), String> {
        configure(&settings, <T as Filter>::configure)
    }

    fn evaluate(event: wit::Event) -> Result<filter_interface::Verdict, String> {
        call(|plugin: &T| plugin.evaluate(&event.into())).map(|verdict| match verdict {
            Verdict::Keep(tags) => filter_interface::Verdict::Keep(tags),
            Verdict::Drop(reason) => filter_interface::Verdict::Drop(reason),
        })
    }
}

impl<T: Filter + 'static> selector::Guest for Export<T> {
    fn select() -> Result<Option<Vec<Vec<selector::Test>>>, String> {
        let selector = call(|plugin: &T| Ok(plugin.select()))?;
        Ok(selector.map(|selector| selector.any_of.into_iter().map(each).collect()))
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
        Self { field, any_of, or_absent }
    }
}

impl<T: FeedBuilder + 'static> builder_interface::Guest for Export<T> {
    fn configure(settings: String) -> Result<(), String> {
        configure(&settings, <T as FeedBuilder>::configure)
    }

    fn links(event: wit::Event, feed: wit::Feed) -> Result<Vec<wit::Link>, String> {
        call(|plugin: &T| plugin.links(&event.into(), &feed.into())).map(each)
    }
}

impl<T: FeedWriter + 'static> writer_interface::Guest for Export<T> {
    fn configure(settings: String) -> Result<(), String> {
        configure(&settings, <T as FeedWriter>::configure)
    }

    fn write(event: wit::Event, feed: wit::Feed, draft: wit::Entry) -> Result<Vec<wit::Entry>, String> {
        call(|plugin: &T| plugin.write(&event.into(), &feed.into(), draft.into())).map(each)
    }
}

impl<T: Processor + 'static> processor_interface::Guest for Export<T> {
    fn configure(settings: String) -> Result<(), String> {
        configure(&settings, <T as Processor>::configure)
    }

    fn process(
        entry: processor_interface::Published,
        record: Option<lookup::Reply>,
    ) -> Result<Vec<processor_interface::Message>, String> {
        let servers = Servers::new(|server, path| {
            let server = match server {
                Server::Fetch => lookup::Server::Fetch,
                Server::Destination => lookup::Server::Destination,
            };
            Ok(lookup::get(server, path)?.into())
        });
        call(|plugin: &T| plugin.process(&entry.into(), record.map(Into::into), &servers)).map(each)
    }
}

impl From<lookup::Reply> for Reply {
    fn from(lookup::Reply { status, content_type, body }: lookup::Reply) -> Self {
        let body = match body {
            lookup::Body::Text(text) => text.into_bytes(),
            lookup::Body::Bytes(bytes) => bytes,
        };
        Self { status, content_type, body }
    }
}

impl From<Message> for processor_interface::Message {
    fn from(Message { body, method, path, key, headers }: Message) -> Self {
        Self { body: lookup::Body::Bytes(body), method, path, key, headers }
    }
}

fn each<A: Into<B>, B>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

/// Converts a record field by field; those after the semicolon are lists of links.
macro_rules! convert {
    ($from:ty => $to:ty: $($field:ident),*; $($links:ident)?) => {
        impl From<$from> for $to {
            fn from(from: $from) -> Self {
                Self { $($field: from.$field,)* $($links: each(from.$links))? }
            }
        }
    };
}
convert!(wit::Link => Link: name, href;);
convert!(Link => wit::Link: name, href;);
convert!(wit::Event => Event: id, source, kind, action, uuid, subject, time, attributes, title, tags; links);
convert!(wit::Feed => Feed: title, category, config; link_templates);
convert!(wit::Entry => Entry: kind, action, uuid, title, category, tags, attributes, content; links);
convert!(Entry => wit::Entry: kind, action, uuid, title, category, tags, attributes, content; links);
convert!(processor_interface::Published => Published: id, kind, action, uuid, subject, time, title, category, tags, attributes, content; links);
