//! Joins the capture rules with the database's own description, to know what travels and what it refers to.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::describe::{Described, all_tables};
use crate::config::Engine;
use crate::model::Word;
use crate::sources::sql::connection::Connection;
use crate::sources::sql::dialect::quote;
use crate::sources::sql::{Describer, Rule, SqlSource};

pub(in crate::sync) struct Catalogue {
    pub describer: Describer,
    /// The tables are in the order of their rules. Everything else names a table by its place here.
    pub tables: Vec<Table>,
    /// This table has the subjects' own rows.
    pub people: usize,
    /// The rows of these tables, with their parts, have the events of each kind.
    pub kinds: HashMap<String, Vec<usize>>,
    /// These tables and columns do not travel, each for the reason given.
    pub left_out: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::sync) enum Class {
    Clinical,
    Metadata,
    Named,
}

pub(in crate::sync) struct Table {
    pub shape: Shape,
    pub rule: Rule,
    pub class: Class,
    /// These quoted columns have a row's number, which never travels, and its key, which does.
    pub id: String,
    pub key: String,
    /// These tests of the row `t`, each followed by `and`, leave out the rows that the rule does not take.
    pub when: String,
    pub parts: Vec<Part>,
    /// These quoted tables and columns refer to the rows.
    pub referrers: Vec<Referrer>,
}

pub(in crate::sync) struct Shape {
    pub name: String,
    pub quoted: String,
    pub columns: Vec<Column>,
}

pub(in crate::sync) struct Part {
    pub shape: Shape,
    /// This quoted column has the record's number, or else the value of the record's column `named_by`.
    pub link: String,
    pub named_by: Option<Word>,
    /// A subclass has one row at most for each record.
    pub is_subclass: bool,
}

pub(in crate::sync) struct Referrer {
    pub name: String,
    pub table: String,
    pub column: String,
    pub when: String,
    pub is_staff: bool,
}

pub(in crate::sync) struct Column {
    pub name: Word,
    pub quoted: String,
    pub kind: Kind,
    pub is_nullable: bool,
    pub is_in_stub: bool,
    pub is_large: bool,
    pub has_foreign_key: bool,
}

/// The kinds are those whose text differs between databases.
#[derive(Clone, PartialEq)]
pub(in crate::sync) enum Kind {
    Text,
    Boolean,
    Float,
    /// A time or a decimal, whose fraction may end in zeros.
    Fraction,
    Binary,
    Reference(usize),
    /// The value is a row's number if `column` has a rule's kind, here or in the row that `through` refers to.
    IdInText {
        through: Option<Word>,
        column: String,
    },
}

impl Catalogue {
    pub async fn load(db: &mut Connection, describer: Describer) -> Result<Self> {
        let described = all_tables(db).await.context("cannot read the database's catalogue")?;
        let source = &describer.source;
        let mut builder = Builder {
            engine: db.engine,
            source,
            described: &described,
            places: HashMap::new(),
            left_out: Vec::new(),
        };
        let mut tables = builder.tables();
        let people = tables.iter().position(|table| table.rule.is_of_subjects());
        let people =
            people.context("the subjects' own table is missing, or has no primary key of one column")?;
        for table in &mut tables {
            builder.fill(table, people);
        }
        builder.add_referrers(&mut tables, people);
        let mut kinds: HashMap<String, Vec<usize>> = HashMap::new();
        for (name, rule) in &source.capture.rules {
            if let Some(place) = builder.places.get(name.as_str()) {
                let places = kinds.entry(rule.kind.clone()).or_default();
                places.extend(Some(*place).filter(|place| !places.contains(place)));
            }
        }
        let left_out = builder.left_out;
        Ok(Self { describer, tables, people, kinds, left_out })
    }

    pub fn source(&self) -> &SqlSource {
        &self.describer.source
    }

    /// Says whether the application is told of writes to this table.
    pub fn is_refreshed(&self, table: usize) -> bool {
        self.source().refresh.is_some() && self.tables[table].rule.sync.cache.is_some()
    }

    pub fn place_of(&self, table: &str) -> Option<usize> {
        self.tables.iter().position(|own| own.shape.name == table)
    }
}

impl Shape {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}

impl Table {
    pub fn owner_columns(&self) -> impl Iterator<Item = &Column> {
        self.rule.owner.iter().chain(&self.rule.second_owner).filter_map(|name| self.shape.column(name))
    }

    /// Gives the column that leads to the row whose owner is this one's too, with that row's table.
    pub fn parent_column(&self) -> Option<(&Column, usize)> {
        let column = self.shape.column(&self.rule.parent.as_ref()?.column)?;
        if let Kind::Reference(place) = column.kind { Some((column, place)) } else { None }
    }

    /// Says whether the rows go along with staff, as their names do.
    pub fn goes_with_staff(&self) -> bool {
        self.class == Class::Clinical && !self.rule.sync.stub.is_empty()
    }
}

struct Builder<'a> {
    engine: Engine,
    source: &'a SqlSource,
    described: &'a HashMap<String, Vec<Described>>,
    /// A part's table has the place of its record's.
    places: HashMap<&'a str, usize>,
    left_out: Vec<String>,
}

fn primary_key(columns: &[Described]) -> Option<&str> {
    let mut all = columns.iter().filter(|column| column.is_primary);
    all.next().filter(|_| all.next().is_none()).map(|column| column.name.as_str())
}

impl<'a> Builder<'a> {
    /// Lists the tables, as yet without columns.
    fn tables(&mut self) -> Vec<Table> {
        let (rules, mut tables) = (&self.source.capture.rules, Vec::new());
        for (name, rule) in rules.iter().filter(|(_, rule)| rule.part_of.is_none()) {
            let has_parent = |table: &String| rules.contains_key(table) && self.described.contains_key(table);
            let class = match rule {
                _ if rule.sync.named => Class::Named,
                _ if rule.metadata => Class::Metadata,
                Rule { owner: Some(_), .. } => Class::Clinical,
                Rule { parent: Some(parent), .. } if has_parent(&parent.table) => Class::Clinical,
                _ if rule.is_optional => continue,
                _ => {
                    self.left_out.push(format!("{name} (its rule has no `owner`, `parent` or `metadata`)"));
                    continue;
                }
            };
            let Some(columns) = self.described.get(name) else { continue };
            let Some((id, key)) = primary_key(columns).zip(rule.sync.key.as_ref().or(rule.uuid.as_ref()))
            else {
                self.left_out
                    .push(format!("{name} (it needs a uuid and a primary key of one column, or `part_of`)"));
                continue;
            };
            self.places.insert(name, tables.len());
            let [quoted, id, key] = [name, id, key].map(|name| quote(self.engine, name));
            let shape = Shape { name: name.clone(), quoted, columns: Vec::new() };
            tables.push(Table {
                shape,
                rule: rule.clone(),
                class,
                id,
                key,
                when: self.when(rule),
                parts: Vec::new(),
                referrers: Vec::new(),
            });
        }
        for (name, rule) in rules.iter().filter(|(name, _)| self.described.contains_key(*name)) {
            let place = rule.part_of.as_ref().and_then(|link| self.places.get(link.table.as_str())).copied();
            self.places.extend(place.map(|place| (name.as_str(), place)));
        }
        tables
    }

    fn when(&self, rule: &Rule) -> String {
        rule.tests(self.engine, "t").iter().map(|test| format!("{test} and ")).collect()
    }

    fn fill(&mut self, table: &mut Table, people: usize) {
        let (name, rule) = (&table.shape.name, &table.rule);
        let key = rule.sync.key.as_ref().or(rule.uuid.as_ref()).map_or("", String::as_str);
        table.shape.columns = self.columns(name, rule, key, people);
        if table.class == Class::Named {
            table.shape.columns.retain(|column| column.is_in_stub);
        }
        let (rules, described) = (&self.source.capture.rules, self.described);
        let name = &table.shape.name;
        let linked = rules.iter().filter_map(|(part, rule)| {
            Some((part, rule, &rule.part_of.as_ref().filter(|link| link.table == *name)?.column, None))
        });
        let clob = rule.sync.clob.as_ref().and_then(|clob| {
            let (part, rule) = rules.get_key_value(&clob.table)?;
            Some((part, rule, rule.uuid.as_ref()?, Some(Word::from(&clob.column))))
        });
        for (part, rule, link, named_by) in
            linked.chain(clob).filter(|(part, ..)| described.contains_key(*part))
        {
            let is_subclass = named_by.is_some() || primary_key(&described[part]) == Some(link);
            let columns = self.columns(part, rule, link, people);
            let shape = Shape { name: part.clone(), quoted: quote(self.engine, part), columns };
            table.parts.push(Part { shape, link: quote(self.engine, link), named_by, is_subclass });
        }
        table.parts.sort_by(|one, other| one.shape.name.cmp(&other.shape.name));
    }

    /// Lists the columns that travel, which the key, or a part's link, is not among.
    fn columns(&mut self, table: &str, rule: &Rule, key: &str, people: usize) -> Vec<Column> {
        let (all, sync, mut columns) = (&self.described[table], &rule.sync, Vec::new());
        let is_left_out =
            |name: &String| name == key || primary_key(all) == Some(name) || sync.never.contains(name);
        for column in all.iter().filter(|column| !is_left_out(&column.name)) {
            let name = &column.name;
            let kind = match (self.target(table, column, people), sync.ids_in_text.get(name)) {
                (_, Some(format)) => {
                    let (through, column) =
                        format.split_once('.').map_or((None, &**format), |(a, b)| (Some(a), b));
                    Kind::IdInText { through: through.map(Word::from), column: column.into() }
                }
                (Ok(Some(place)), _) => Kind::Reference(place),
                (Ok(None), _) => kind_of(&column.sql_type),
                (Err(why), _) => {
                    self.left_out.push(format!("{table}.{name} ({why})"));
                    continue;
                }
            };
            let is_flag = rule.flag.is_some_and(|flag| flag.column() == name) && !sync.stub.is_empty();
            let is_required =
                !column.is_nullable && (!column.has_default || matches!(kind, Kind::Reference(_)));
            let is_in_stub =
                is_flag || is_required || sync.stub.contains(name) || rule.owner.as_ref() == Some(name);
            let (quoted, is_nullable) = (quote(self.engine, name), column.is_nullable);
            let is_large =
                ["text", "json", "blob", "bytea"].iter().any(|large| column.sql_type.contains(large));
            let has_foreign_key = column.target.is_some();
            columns.push(Column {
                name: name.into(),
                quoted,
                kind,
                is_nullable,
                is_in_stub,
                is_large,
                has_foreign_key,
            });
        }
        columns
    }

    /// Gives the table that a column refers to. The error says why it cannot travel.
    fn target(&self, table: &str, column: &Described, people: usize) -> Result<Option<usize>, String> {
        let (capture, name) = (&self.source.capture, &column.name);
        let is_number = column.sql_type.contains("int") && column.sql_type != "interval";
        let rule = capture.rules.get(table);
        let parent = rule.and_then(|rule| rule.parent.as_ref()).filter(|parent| parent.column == *name);
        let undeclared = (capture.references.get(&format!("{table}.{name}")))
            .or_else(|| capture.references.get(name).filter(|_| is_number))
            .or(parent.map(|parent| &parent.table));
        let is_owner =
            rule.is_some_and(|rule| rule.owner.iter().chain(&rule.second_owner).any(|own| own == name));
        let other = match (&column.target, undeclared) {
            (Some((other, key)), _)
                if self.described.get(other).and_then(|all| primary_key(all)) != Some(key) =>
            {
                return Err(format!("it refers to {other}.{key}, which is no primary key"));
            }
            (Some((other, _)), _) | (None, Some(other)) => other,
            (None, None) if is_owner => return Ok(Some(people)),
            (None, None) if is_number && name.ends_with("_id") => {
                return Err("it may hold a row's number: name its table in `references`".into());
            }
            (None, None) => return Ok(None),
        };
        let place = self.places.get(other.as_str()).copied();
        place.map(Some).ok_or_else(|| format!("it refers to {other}, which is not synced"))
    }

    /// Any table counts, synced or not, and a foreign key that cascades too.
    fn add_referrers(&self, tables: &mut [Table], people: usize) {
        for (name, columns) in self.described {
            let rule = self.source.capture.rules.get(name);
            let link = rule.and_then(|rule| Some(&rule.part_of.as_ref()?.column));
            let is_own_number = |column: &Described| primary_key(columns) == Some(&column.name);
            for column in columns.iter().filter(|column| Some(&column.name) != link) {
                // The names in `references` are no sign in a table that has no rule, such as a log.
                let is_declared = column.target.is_some();
                if let Ok(Some(place)) = self.target(name, column, people)
                    && (is_declared || rule.is_some() && !is_own_number(column))
                {
                    let [table, column] = [name, &column.name].map(|name| quote(self.engine, name));
                    let when = rule.map(|rule| self.when(rule)).unwrap_or_default();
                    let is_staff = rule.is_some_and(|rule| rule.sync.named);
                    tables[place].referrers.push(Referrer {
                        name: name.clone(),
                        table,
                        column,
                        when,
                        is_staff,
                    });
                }
            }
        }
    }
}

fn kind_of(sql_type: &str) -> Kind {
    let has = |words: &[&str]| words.iter().any(|word| sql_type.contains(word));
    match sql_type {
        "boolean" | "bit" => Kind::Boolean,
        _ if has(&["float", "double", "real"]) => Kind::Float,
        _ if has(&["time", "decimal", "numeric"]) => Kind::Fraction,
        _ if has(&["binary", "blob", "bytea"]) => Kind::Binary,

        _ => Kind::Text,
    }
}
