//! Reads configuration files, and holds the tables and values that several modules share.
//!
//! A table is a struct that derives `Deserialize` and `JsonSchema`. The doc comments of its fields
//! become the schema and the manual. `root_config` puts the tables together.

mod clients;
mod connector;
mod database;
mod deserializer;
mod document;
mod feeds;
mod include;
mod node;
mod plugins;
pub(crate) mod presets;
mod remote;
mod routes;
mod server;
mod settings_file;
mod sync_classes;
mod values;

pub(crate) use clients::{Client, Scope};
pub(crate) use connector::{Validation, connectors};
pub(crate) use database::{Database, Engine, server_url};
pub(crate) use document::{Document, Drafts, Place, Problem, Problems, clean_text, read_text};
pub(crate) use feeds::{FeedRule, Feeds, PluginName};
pub(crate) use include::Include;
pub(crate) use node::Node;
pub(crate) use plugins::{PluginDefinition, Sandbox, Settings};
pub(crate) use remote::{Auth, Basic, OAuth2, Remote};
pub(crate) use routes::{Dialect, Erasures, OnMissing, Route};
pub(crate) use server::Server;
pub(crate) use settings_file::{FileSettings, SettingsFile};
pub(crate) use sync_classes::{SyncClass, SyncClasses};
pub(crate) use values::{
    AddressRange, Count, FilePath, NAME_RULE, OrFalse, Period, Size, Zone, by_name, is_name, period,
    toml_key, toml_text,
};
