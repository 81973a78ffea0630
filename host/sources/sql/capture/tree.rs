//! Turns rows of a tree, such as locations, into the labels of those rows and of all above them.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::rules::Tree;
use crate::config::Engine;
use crate::model::text::listed;
use crate::sources::sql::connection::Connection;
use crate::sources::sql::dialect::{literal, quote, quote_table};

/// An attribute has this before and after each label, so that a pattern can match one label whole.
const BETWEEN: &str = "|";

/// Each key leads to its parent's key and to its labels.
#[derive(Default)]
pub(crate) struct Branches(HashMap<String, (Option<String>, Vec<String>)>);

/// The bundled filter `catchment` writes its settings in the same way.
pub(crate) fn label(text: &str) -> String {
    text.trim().replace(BETWEEN, "%7C")
}

impl Tree {
    pub(super) fn select(&self, engine: Engine) -> String {
        let columns = [&self.key, &self.parent].into_iter().chain(&self.labels);
        format!(
            "select {} from {}",
            listed(columns.map(|name| quote(engine, name))),
            quote_table(engine, &self.table)
        )
    }

    /// Reads the rows with these keys and all above them, one level at a time, which needs no recursive SQL.
    pub(super) async fn branches(&self, db: &mut Connection, mut keys: BTreeSet<String>) -> Result<Branches> {
        let mut branches = Branches::default();
        while !keys.is_empty() {
            let list = listed(keys.iter().map(|key| literal(db.engine, key)));
            let sql = format!("{} where {} in ({list})", self.select(db.engine), quote(db.engine, &self.key));
            // A key that has no row must not be asked for again.
            branches.0.extend(keys.into_iter().map(|key| (key, (None, Vec::new()))));
            branches.add(db.texts(&sql).await?);
            let parents = branches.0.values().filter_map(|(parent, _)| parent.clone());
            keys = parents.filter(|parent| !branches.0.contains_key(parent)).collect();
        }
        Ok(branches)
    }

    /// Gives the labels of each row.
    pub(super) async fn all_labels(&self, db: &mut Connection) -> Result<Vec<Vec<String>>> {
        let mut all = Branches::default();
        all.add(db.texts(&self.select(db.engine)).await?);
        Ok(all.0.into_values().map(|(_, labels)| labels).collect())
    }
}

impl Branches {
    fn add(&mut self, rows: Vec<Vec<Option<String>>>) {
        for mut cells in rows.into_iter().map(Vec::into_iter) {
            if let (Some(key), parent) = (cells.next().flatten(), cells.next().flatten()) {
                let labels = cells.flatten().map(|text| label(&text)).filter(|label| !label.is_empty());
                self.0.insert(key, (parent, labels.collect()));
            }
        }
    }

    /// Gives the attribute for some rows, in a form that does not depend on their order.
    pub fn attribute(&self, keys: &[String]) -> Option<String> {
        let (mut reached, mut waiting) = (BTreeSet::new(), Vec::from_iter(keys));
        let mut labels = BTreeSet::new();
        while let Some(key) = waiting.pop() {
            // A mistaken tree may run in a circle.
            if let Some((parent, own)) = self.0.get(key).filter(|_| reached.insert(key)) {
                labels.extend(own.iter().map(String::as_str));
                waiting.extend(parent);
            }
        }
        (!labels.is_empty()).then(|| format!("{BETWEEN}{}{BETWEEN}", Vec::from_iter(labels).join(BETWEEN)))
    }
}
