//! Reads the whole of `feedweir.toml`. It names every source and sink, so it stands above them.

mod dead_links;
mod doubts;
mod edit;
mod history;
mod locations;
mod schema;
mod sync_check;
mod synced;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use edit::{Edit, FileEdit, is_read_only};
pub(crate) use history::{Deed, FileChange, History, Latest, Version, changes_between, folder_of};
pub(crate) use schema::schema;

use crate::backup::BackupConfig;
use crate::config::{
    Client, Document, Drafts, Include, Node, OnMissing, PluginDefinition, Problem, Problems, Route, Sandbox,
    Server, Settings, Validation, by_name,
};
use crate::journal::JournalConfig;
use crate::model::text::{brief, did_you_mean};
use crate::model::{Secret, StageId, StageKind, Subscriber};
use crate::publishing::{Format, Reader};
use crate::sinks::Sink;
use crate::sources::Source;
use crate::sync::SyncConfig;

pub(crate) const DEFAULT_FILE: &str = "feedweir.toml";
/// A reader shares its keys with the sinks, but has only these of their formats.
const READER_FORMATS: [&str; 2] = ["json", "ferroehr"];

/// Paths are relative to the main file, and `${NAME}` in a string reads the environment.
#[serde_inline_default::serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(title = "feedweir.toml")]
pub(crate) struct Config {
    /// The file lies in this folder.
    #[serde(skip)]
    pub dir: PathBuf,
    /// The file is valid, but an admin should mend these things.
    #[serde(skip)]
    pub warnings: Vec<Problem>,
    /// It was read from these files and folders.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    /// Each site's route and client are in this file of their own.
    #[serde(skip)]
    pub sites: BTreeMap<String, PathBuf>,
    /// The files that match these patterns, such as `"sites/*.toml"`, hold more of the same configuration.
    #[serde(default)]
    pub include: Vec<Include>,
    /// With `"hold"`, a route waits when something that narrows it goes missing; with `"warn"` it goes on. Without the key, its last value holds, and at first `"warn"`.
    pub on_missing: Option<OnMissing>,
    /// These folders hold the `NAME.wasm` files. They need not exist yet, and an earlier one wins.
    #[serde_inline_default(vec!["plugins".into()])]
    pub plugin_dirs: Vec<PathBuf>,
    /// The file has the line `plugin_dirs`.
    #[serde(skip)]
    pub names_plugin_dirs: bool,
    #[serde(default)]
    pub server: Server,
    #[serde(default)]
    pub journal: JournalConfig,
    pub backup: Option<BackupConfig>,
    #[serde(default)]
    pub sandbox: Sandbox,
    #[serde(default, deserialize_with = "by_name")]
    pub plugins: IndexMap<String, PluginDefinition>,
    #[serde(default, deserialize_with = "by_name")]
    pub sources: IndexMap<String, Source>,
    #[serde(default, deserialize_with = "by_name")]
    pub templates: IndexMap<String, Route>,
    #[serde(default, deserialize_with = "by_name")]
    pub routes: IndexMap<String, Arc<Route>>,
    #[serde(default, deserialize_with = "by_name")]
    pub readers: IndexMap<String, Reader>,
    #[serde(default, deserialize_with = "by_name")]
    pub sinks: IndexMap<String, Sink>,
    #[serde(default, deserialize_with = "by_name")]
    pub sync: IndexMap<String, SyncConfig>,
    #[serde(default, deserialize_with = "by_name")]
    pub clients: IndexMap<String, Client>,
}

/// This is as much as could be read. With problems, the configuration is only good for finding more of them.
pub(crate) struct Reading<T = Config> {
    pub config: Option<T>,
    pub problems: Problems,
    /// These files were read, or should have been.
    pub files: Vec<PathBuf>,
    /// The file does not define these routes, though it has readers, sinks or tables that belong to them.
    pub undefined_routes: BTreeSet<String>,
}

impl Reading {
    pub fn of(path: &Path) -> Self {
        Self::with_drafts(path, Drafts::new())
    }

    /// Reads the configuration as it would be after a change to some files.
    fn with_drafts(path: &Path, drafts: Drafts) -> Self {
        let mut reading = Self::with(&Document::open_with(path, drafts.into()), Config::read);
        reading.config.iter_mut().for_each(|config| config.files.clone_from(&reading.files));
        reading
    }

    /// Takes a missing default file for an empty one, for commands that have their uses with no configuration.
    pub fn or_empty(path: &Path) -> Self {
        let is_absent = path == Path::new(DEFAULT_FILE) && !path.exists();
        if is_absent {
            Self::with(&Document::new(path, Some(String::new())), Config::read)
        } else {
            Self::of(path)
        }
    }
}

impl<T> Reading<T> {
    fn with(document: &Rc<Document>, read: impl FnOnce(&Node) -> Option<T>) -> Self {
        let root = Node::parse(document);
        let config = root.as_ref().and_then(read);
        root.inspect(Node::report_unknown_keys);
        let (problems, files) = document.finish();
        Self { config, problems, files, undefined_routes: document.undefined_routes.take() }
    }

    pub fn valid(self) -> Result<T, Problems> {
        self.config.filter(|_| self.problems.is_empty()).ok_or(self.problems)
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        Reading::of(path).valid()
    }

    /// Gives a plugin's own settings, with the template's and then the route's laid over them.
    pub fn settings(&self, route: &Route, plugin: &str) -> Settings {
        self.own_settings(
            plugin,
            route.all_settings().filter(|(name, _)| *name == plugin).map(|(_, more)| more),
        )
    }

    /// Gives the settings of a plugin's file and table, with `more` laid over them.
    pub fn own_settings<'a>(&self, plugin: &str, more: impl IntoIterator<Item = &'a Settings>) -> Settings {
        let definition = self.plugins.get(plugin);
        let mut settings = definition.map(|own| own.settings.clone()).unwrap_or_default();
        settings.file = definition.and_then(PluginDefinition::file).cloned();
        more.into_iter().for_each(|more| settings.merge(more));
        settings
    }

    pub fn sandbox(&self, plugin: &str) -> Sandbox {
        self.plugins
            .get(plugin)
            .into_iter()
            .fold(self.sandbox.clone(), |shared, plugin| plugin.sandbox(shared))
    }

    /// The error is a sentence for the admin who asked for that route.
    pub fn route(&self, name: &str) -> Result<&Arc<Route>, String> {
        let hint = || did_you_mean(name, self.routes.keys().map(String::as_str));
        self.routes.get(name).ok_or_else(|| format!("there is no route \"{}\"{}", brief(name), hint()))
    }

    /// Gives the routes that take a source's events.
    pub fn subscribers(&self, source: &str) -> impl Iterator<Item = Subscriber> {
        let routes =
            self.routes.iter().filter(move |(_, route)| route.sources.iter().any(|own| own == source));
        routes.map(|(name, route)| Subscriber { route: name.clone(), page_size: route.page_size() })
    }

    /// Gives the readers and the sinks.
    pub fn consumers(&self) -> impl Iterator<Item = (StageId, &Reader)> {
        let readers = self.readers.iter().map(|(name, reader)| (StageKind::Reader.named(name), reader));
        readers.chain(self.sinks.iter().map(|(name, sink)| (StageKind::Sink.named(name), &sink.reads)))
    }

    /// Gives the name of the file's stem or of the bundled plugin that a plugin's name stands for.
    pub fn module_of<'a>(&'a self, plugin: &'a str) -> &'a str {
        self.plugins.get(plugin).and_then(|definition| definition.module.as_deref()).unwrap_or(plugin)
    }

    /// Says whether a route of this configuration would let other events out, or other entries, under the `next`.
    pub fn is_changing(&self, name: &str, next: &Self) -> bool {
        let Some(route) = self.routes.get(name) else { return next.routes.contains_key(name) };
        let writers = route.feeds.rules.values().filter_map(|rule| route.writer_of(rule));
        let mut plugins = route.filters().chain(writers).map(|plugin| &plugin.name);
        next.routes.get(name) != Some(route)
            || self.plugin_dirs != next.plugin_dirs
            || plugins.any(|plugin| self.plugins.get(plugin) != next.plugins.get(plugin))
    }

    /// Leaves out some routes, with their readers and sinks.
    pub fn without_routes(&self, gone: &BTreeSet<String>) -> Self {
        let mut rest = self.clone();
        rest.routes.retain(|name, _| !gone.contains(name));
        rest.sites.retain(|name, _| !gone.contains(name));
        rest.readers.retain(|_, reader| !gone.contains(&reader.route));
        rest.sinks.retain(|_, sink| !gone.contains(&sink.reads.route));
        rest
    }

    /// Names the clients that have another's token. Whoever holds it has the scopes of both.
    pub fn shared_tokens(&self) -> Vec<Problem> {
        let mut by_token = HashMap::new();
        let all = self.clients.iter();
        let all = all.flat_map(|(name, client)| client.tokens.iter().map(move |token| (name, client, token)));
        let shared = all.filter_map(|(name, client, token)| {
            let first = *by_token.entry(token).or_insert(name);
            let [one, other] = [first.min(name), first.max(name)];
            let why = format!("the clients \"{one}\" and \"{other}\" have the same token, so each can read all that the other can: give each its own. A reload that brings this about is refused");
            (first != name).then(|| client.place.problem(why))
        });
        shared.collect()
    }

    /// Reads the tables, and then has each check what the types of its keys cannot.
    fn read(root: &Node) -> Option<Self> {
        let is_whole = root.take_in_includes();
        for reader in root.child("readers").children().values().filter(|reader| reader.has("format")) {
            reader.one_of("format", &READER_FORMATS);
        }
        let is_left_over = |route: &Node| {
            let parts = route.children();
            !parts.is_empty() && parts.values().all(|part| part.type_name == "table" && part.is_in_lines())
        };
        let left_over = root.child("routes").children().into_iter().filter(|(_, route)| is_left_over(route));
        root.document.undefined_routes.borrow_mut().extend(left_over.map(|(name, _)| name));
        Route::apply_templates(root);
        let config = root.read::<Self>();
        if !is_whole {
            // They may be defined in the file that cannot be read.
            root.document.undefined_routes.take();
        }
        if root.document.has_problems() {
            root.report_missing_keys(schema().as_value());
        }
        let (mut config, claims) = (config?, &mut HashMap::new());
        let table = |section: &str, name: &str| root.child(section).child(name);
        (config.dir, config.names_plugin_dirs) = (root.document.resolve("."), root.has("plugin_dirs"));
        config.plugin_dirs.iter_mut().for_each(|dir| *dir = root.document.resolve(&dir));
        config.server.validate(&root.child("server"));
        config.journal.validate(&root.child("journal"));
        for (name, plugin) in &mut config.plugins {
            plugin.place = table("plugins", name).child("module").place();
        }
        config
            .templates
            .iter()
            .for_each(|(name, template)| template.validate_template(&table("templates", name)));
        for (name, route) in &mut config.routes {
            let route = Arc::make_mut(route);
            route.validate(&table("routes", name), &config.templates);
            let has_rules = |name: &&String| config.sources.get(*name).and_then(Source::with_rules).is_some();
            route.history_from =
                route.sources.iter().filter(|_| route.history).filter(has_rules).cloned().collect();
        }
        let journal = &config.journal.database;
        for (name, source) in &config.sources {
            source.connector().validate(&mut Validation {
                name,
                table: table("sources", name),
                journal,
                claims,
            });
        }
        for (name, sink) in &mut config.sinks {
            if let Some(route) = config.routes.get(&sink.reads.route) {
                let lacks_content = |name| matches!(config.sources.get(name), Some(Source::Sql(source)) if !source.has_content());
                sink.warn_of_route(route, !route.sources.iter().all(lacks_content), &table("sinks", name));
                sink.exposed.0.clone_from(&route.expose);
            }
            sink.validate(&mut Validation { name, table: table("sinks", name), journal, claims });
        }
        for (id, reader) in config.consumers() {
            config.check_format(reader, &table(&format!("{}s", id.kind), &id.name));
        }
        config.clients.iter_mut().for_each(|(name, client)| client.validate(&table("clients", name)));
        for (name, client) in config.clients.iter().filter(|(name, _)| config.routes.contains_key(*name)) {
            let [file, of_client] =
                ["routes", "clients"].map(|section| table(section, name).document.file().to_owned());
            if file == of_client
                && file != root.document.file()
                && client.scopes.iter().any(|scope| scope.feed().or(scope.sync()) == Some(name))
            {
                config.sites.insert(name.clone(), file);
            }
        }
        config.validate_sync(root);
        config.warnings = [config.shared_tokens(), root.document.take_warnings()].concat();
        Some(config)
    }

    fn check_format(&self, Reader { route, format }: &Reader, table: &Node) {
        let is_other = |name: &&String| {
            self.sources.get(*name).is_some_and(|source| !matches!(source, Source::Ferroehr(_)))
        };
        let other = self.routes.get(route).and_then(|route| route.sources.iter().find(is_other));
        if let (Format::FerroEhr, Some(source)) = (format, other) {
            let why = format!("route \"{route}\" has the source \"{source}\"");
            table.refuse("format", format!("is for routes fed by FerroEHR alone, and {why}"));
        }
    }
}

/// Reads `[journal]` alone, for the same reasons as in [`admin_access`].
pub(crate) fn journal_of(path: &Path) -> Result<JournalConfig, Problems> {
    let read = |root: &Node| {
        let table = root.child("journal");
        let mut journal: JournalConfig = table.read()?;
        journal.validate(&table);
        Some(journal)
    };
    Reading::with(&Document::open(path), read).valid()
}

/// Reads `[backup]` alone, for the same reasons.
pub(crate) fn backup_of(path: &Path) -> Result<Option<BackupConfig>, Problems> {
    let read = |root: &Node| {
        let backup = if root.has("backup") { Some(root.child("backup").read()?) } else { None };
        root.child("backup").report_unknown_keys();
        Some(backup)
    };
    Reading::with(&Document::open(path), read).valid()
}

/// Reads only where the router listens, and the admin tokens. An admin's shell seldom holds the
/// secrets of the sources, and the file may have been broken since the router read it.
pub(crate) fn admin_access(path: &Path) -> anyhow::Result<(Server, Vec<Secret>)> {
    let Reading { config, problems, .. } = Reading::with(&Document::open(path), |root| {
        let table = root.child("server");
        let mut server: Server = table.read()?;
        server.validate(&table);
        table.report_unknown_keys();
        let server_is_known = !root.document.has_problems();
        let admin_tokens = || {
            let clients: IndexMap<String, Client> = by_name(root.child("clients")).unwrap_or_default();
            Vec::from_iter(clients.values().filter_map(Client::admin_token).cloned())
        };
        let mut tokens = admin_tokens();
        if tokens.is_empty() {
            root.take_in_includes();
            tokens = admin_tokens();
        }
        (server_is_known && !tokens.is_empty()).then_some((server, tokens))
    });
    anyhow::ensure!(config.is_some() || problems.is_empty(), problems);
    let advice = "add [clients.admin] with a token and scopes = [\"admin\"]";
    config.ok_or_else(|| anyhow::anyhow!("{} has no admin token: {advice}", path.display()))
}
