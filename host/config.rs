//! Reads the TOML file and the feed configurations that it names.

mod atom_source;
mod brokers;
mod candidate;
mod capture;
mod clients;
mod database;
mod document;
mod feeds;
mod fhir;
mod plugins;
pub(crate) mod presets;
mod readers;
mod remote;
mod routes;
mod server;
mod sinks;
mod sources;
mod sync;
mod table;
mod values;
mod webhook;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

pub(crate) use atom_source::{AtomSource, Start};
pub(crate) use brokers::{Amqp, KEY_BYTES, KeyPart, KeyTemplate, Nats};
pub(crate) use candidate::{Candidate, toml_key};
pub(crate) use capture::{Capture, Flag, KEYS, Lookup, Rule};
pub(crate) use clients::{Client, Scope};
pub(crate) use database::{Database, Engine};
pub(crate) use document::{Place, Problem, Problems, read_text};
pub(crate) use feeds::PluginName;
pub(crate) use fhir::{Fhir, OnConflict};
pub(crate) use plugins::{PluginDefinition, Sandbox, Settings};
pub(crate) use readers::{Format, Reader};
pub(crate) use remote::{Auth, Remote};
pub(crate) use routes::{Dialect, Route};
pub(crate) use server::Server;
pub(crate) use sinks::{Destination, Sink};
pub(crate) use sources::{FerroEhrSource, Field, Source, SqlSource};
pub(crate) use sync::SyncClasses;
pub(crate) use table::{NAME_RULE, is_name};
pub(crate) use webhook::Webhook;

use crate::model::{Secret, StageId, StageKind};
use document::Document;
use readers::Outlets;
use table::Table;

pub(crate) const DEFAULT_FILE: &str = "feedweir.toml";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    /// The file's folder.
    pub dir: PathBuf,
    pub plugin_dirs: Vec<PathBuf>,
    pub server: Server,
    pub journal: Journal,
    pub sandbox: Sandbox,
    pub plugins: IndexMap<String, PluginDefinition>,
    pub sources: IndexMap<String, Source>,
    pub routes: IndexMap<String, Arc<Route>>,
    pub readers: IndexMap<String, Reader>,
    pub sinks: IndexMap<String, Sink>,
    pub clients: IndexMap<String, Client>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Journal {
    /// Never MySQL.
    pub database: Database,
    /// For compiled plugins: beside the journal's file, where feedweir can write, or else the configuration.
    pub cache_dir: PathBuf,
    pub event_retention: Duration,
    /// Without one, entries are kept.
    pub entry_retention: Option<Duration>,
}

/// As much as could be read. With problems it is good for finding more of them, and no more.
pub(crate) struct Reading {
    pub config: Option<Config>,
    pub problems: Problems,
    /// Every file that was read, or should have been.
    pub files: Vec<PathBuf>,
}

impl Reading {
    pub fn of(path: &Path) -> Self {
        Self::from(Document::open(path))
    }

    /// For commands that have their uses with no configuration.
    pub fn or_empty(path: &Path) -> Self {
        let is_absent = path == Path::new(DEFAULT_FILE) && !path.exists();
        Self::from(if is_absent { Document::new(path, Some(String::new())) } else { Document::open(path) })
    }

    fn from(document: Document) -> Self {
        let config = Table::root(&document).map(Config::read);
        let (problems, files) = document.finish();
        Self { config, problems, files }
    }

    pub fn valid(self) -> Result<Config, Problems> {
        self.config.filter(|_| self.problems.is_empty()).ok_or(self.problems)
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        Reading::of(path).valid()
    }

    /// A plugin's own, with the route's laid over them.
    pub fn settings(&self, route: &Route, plugin: &str) -> Settings {
        let mut settings =
            self.plugins.get(plugin).map(|definition| definition.settings.clone()).unwrap_or_default();
        route.settings.get(plugin).into_iter().for_each(|(more, _)| settings.merge(more));
        settings
    }

    /// The readers and the sinks.
    pub fn consumers(&self) -> impl Iterator<Item = (StageId, &Reader)> {
        let readers = self.readers.iter().map(|(name, reader)| (StageKind::Reader.named(name), reader));
        readers.chain(self.sinks.iter().map(|(name, sink)| (StageKind::Sink.named(name), &sink.reads)))
    }

    fn read(mut root: Table<'_>) -> Self {
        let default_dirs = vec![root.resolve("plugins")];
        let sandbox = Sandbox::read(&mut root.table("sandbox"), Sandbox::default());
        let journal = read_journal(root.table("journal"));
        let names = Names::of(&root);
        let sources = sources::read_all(&mut root, &journal);
        let routes = root.each("routes", |_, table| Route::read(table, &names.sources).map(Arc::new));
        let outlets = Outlets { route_names: &names.routes, routes: &routes, sources: &sources };
        Self {
            dir: root.resolve("."),
            plugin_dirs: root.get("plugin_dirs").unwrap_or(default_dirs),
            server: Server::read(root.table("server")),
            plugins: root.each("plugins", |name, table| PluginDefinition::read(name, table, sandbox)),
            readers: root.each("readers", |_, mut table| outlets.read(&mut table, Format::FOR_READERS)),
            sinks: sinks::read_all(&mut root, &outlets, &journal),
            clients: root.each("clients", |_, table| Client::read(table, &names)),
            sources,
            routes,
            journal,
            sandbox,
        }
    }
}

/// All that the file defines, valid or not: a mistake in a route is no mistake in what names it.
struct Names {
    sources: Vec<String>,
    routes: Vec<String>,
    readers: Vec<String>,
}

impl Names {
    fn of(root: &Table<'_>) -> Self {
        Self { sources: root.names("sources"), routes: root.names("routes"), readers: root.names("readers") }
    }
}

fn read_journal(mut table: Table<'_>) -> Journal {
    let database = match table.get("url") {
        Some(Database::MySql(_)) => table.refuse("url", "must start with sqlite:// or postgres://"),
        other => other,
    };
    let database = database.unwrap_or_else(|| Database::Sqlite(table.resolve("feedweir.db")));
    Journal {
        cache_dir: database
            .file()
            .map_or_else(|| table.resolve("feedweir-cache"), |file| file.with_file_name("feedweir-cache")),
        database,
        event_retention: table.get("event_retention").unwrap_or(Duration::from_hours(7 * 24)),
        entry_retention: table.get("entry_retention"),
    }
}

/// The journal alone, for the same reasons as in [`admin_access`].
pub(crate) fn journal_of(path: &Path) -> Result<Database, Problems> {
    let document = Document::open(path);
    let journal = Table::root(&document).map(|mut root| {
        root.allow_other_keys();
        read_journal(root.table("journal")).database
    });
    let (problems, _) = document.finish();
    journal.filter(|_| problems.is_empty()).ok_or(problems)
}

/// Where the router listens, and an admin token. An admin's shell seldom holds the secrets of the
/// sources, and the file may have been broken since the router read it, so the rest is not read.
pub(crate) fn admin_access(path: &Path) -> anyhow::Result<(Server, Vec<Secret>)> {
    let document = Document::open(path);
    let mut access = None;
    if let Some(mut root) = Table::root(&document) {
        root.allow_other_keys();
        let server = Server::read(root.table("server"));
        let server_is_known = !document.has_problems();
        let names = Names::of(&root);
        let clients = root.each("clients", |_, table| Client::read(table, &names));
        let admins = clients.into_values().filter(|client| client.scopes.contains(&Scope::Admin));
        let tokens: Vec<Secret> = admins.filter_map(|client| client.token).collect();
        access = (server_is_known && !tokens.is_empty()).then_some((server, tokens));
    }
    let (problems, _) = document.finish();
    match access {
        Some(access) => Ok(access),
        None if !problems.is_empty() => Err(problems.into()),
        None => anyhow::bail!(
            "{} has no admin token: add [clients.admin] with a token and scopes = [\"admin\"]",
            path.display()
        ),
    }
}
