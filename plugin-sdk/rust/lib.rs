//! Write a feedweir plugin in Rust.
//!
//! A plugin is a struct that holds its settings. Derive `Deserialize` for it, implement one of
//! [`Filter`], [`FeedBuilder`], [`FeedWriter`] and [`Processor`], and name it in the matching macro:
//!
//! ```
//! use feedweir_plugin::{Event, Filter, Result, Verdict, export_filter};
//!
//! #[derive(serde::Deserialize)]
//! struct OneWard {
//!     ward: String,
//! }
//!
//! impl Filter for OneWard {
//!     fn evaluate(&self, event: &Event) -> Result<Verdict> {
//!         if event.attribute("ward") == Some(&self.ward) {
//!             Ok(Verdict::keep())
//!         } else {
//!             Ok(Verdict::drop("another ward"))
//!         }
//!     }
//! }
//!
//! export_filter!(OneWard);
//!
//! # fn main() -> Result<()> {
//! let event = Event::new("Visit", "CREATED", "v1").with_attribute("ward", "A");
//! assert_eq!(OneWard { ward: "A".into() }.evaluate(&event)?, Verdict::keep());
//! # Ok(()) }
//! ```
//!
//! Build it for `wasm32-unknown-unknown`. On any other target the macros export nothing, so
//! `cargo test` runs natively.

#[doc(hidden)]
#[cfg(target_family = "wasm")]
pub mod glue;
pub mod log;
mod processing;
mod selector;
mod template;
mod types;

use serde::de::DeserializeOwned;

pub use processing::{Message, Published, Reply, Server, Servers};
pub use selector::{Field, Selector, Test};
pub use template::encode;
pub use types::{Entry, Event, Feed, Link, Verdict};

/// Any error will do: its text is shown to the admin. `"some text".into()` makes one.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Decides whether an event goes out.
pub trait Filter: DeserializeOwned {
    /// Checks or prepares the settings once they are read. An error refuses them.
    fn configure(&mut self) -> Result<()> {
        Ok(())
    }

    /// Judges one event. An error parks it.
    fn evaluate(&self, event: &Event) -> Result<Verdict>;

    /// Says which events `evaluate` may keep, so that it need not be called for the others.
    fn select(&self) -> Option<Selector> {
        None
    }
}

/// Builds the links of an event that passed the filters.
pub trait FeedBuilder: DeserializeOwned {
    /// Checks or prepares the settings once they are read. An error refuses them.
    fn configure(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives the links in the order in which they are published. An error parks the event.
    fn links(&self, event: &Event, feed: &Feed) -> Result<Vec<Link>>;
}

/// Decides what is published for an event that passed the filters.
pub trait FeedWriter: DeserializeOwned {
    /// Checks or prepares the settings once they are read. An error refuses them.
    fn configure(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives none, one or several entries in place of the draft. An error parks the event.
    fn write(&self, event: &Event, feed: &Feed, draft: Entry) -> Result<Vec<Entry>>;
}

/// Turns an entry and its record into what a sink's destination wants.
pub trait Processor: DeserializeOwned {
    /// Checks or prepares the settings once they are read. An error refuses them.
    fn configure(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives none, one or several messages. There is no record if it has been deleted, or if the
    /// sink has no `fetch`. An error parks the entry.
    fn process(&self, entry: &Published, record: Option<Reply>, servers: &Servers) -> Result<Vec<Message>>;
}

/// Makes a [`Filter`] the plugin's filter.
#[macro_export]
macro_rules! export_filter {
    ($plugin:ty) => {
        $crate::export!($plugin, Filter, filter);
    };
}

/// Makes a [`FeedBuilder`] the plugin's builder.
#[macro_export]
macro_rules! export_feed_builder {
    ($plugin:ty) => {
        $crate::export!($plugin, FeedBuilder, builder);
    };
}

/// Makes a [`FeedWriter`] the plugin's writer.
#[macro_export]
macro_rules! export_feed_writer {
    ($plugin:ty) => {
        $crate::export!($plugin, FeedWriter, writer);
    };
}

/// Makes a [`Processor`] the plugin's processor.
#[macro_export]
macro_rules! export_processor {
    ($plugin:ty) => {
        $crate::export!($plugin, Processor, processor);
    };
}

/// Has the plugin describe itself. Its struct must derive `schemars::JsonSchema`, which takes the summary
/// and the settings' descriptions from the doc comments. The version is the crate's.
#[macro_export]
macro_rules! export_description {
    ($plugin:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            struct Described;
            impl $crate::glue::description::Guest for Described {
                fn describe() -> ::std::result::Result<String, String> {
                    $crate::glue::description::describe(
                        env!("CARGO_PKG_VERSION"),
                        ::schemars::schema_for!($plugin),
                    )
                }
            }
    $crate::glue::description::export!(Described with_types_in $crate::glue::description);
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export {
    ($plugin:ty, $role:ident, $world:ident) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type Exported = $crate::glue::Export<$plugin>;
    $crate::glue::$world::export!(Exported with_types_in $crate::glue::$world);
        };

        // Counts as a use of the plugin, so that a native build does not call it dead code.
        const _: fn(&mut $plugin) -> $crate::Result<()> = <$plugin as $crate::$role>::configure;
    };
}
