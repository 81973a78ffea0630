//! Deletes rows, but none that another row still refers to.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::catalogue::{Kind, Table};
use super::db::CHUNK;
use super::{Db, RowKey, cells};
use crate::sync::wire::Trouble;

impl Db {
    /// Takes each row with its number, and gives the troubles of those that stay. It must be called in a transaction.
    pub async fn remove(&mut self, rows: Vec<(RowKey, String)>) -> Result<HashMap<RowKey, Trouble>> {
        let mut by_table: BTreeMap<usize, HashMap<String, RowKey>> = BTreeMap::new();
        rows.into_iter().for_each(|(row, id)| _ = by_table.entry(row.table).or_default().insert(id, row));
        loop {
            let (mut troubles, mut has_deleted) = (HashMap::new(), false);
            for (place, rows) in by_table.iter_mut().rev() {
                let held = self.remove_free(*place, &Vec::from_iter(rows.keys().map(String::as_str))).await?;
                has_deleted |= held.len() < rows.len();
                rows.retain(|id, _| held.contains_key(id));
                troubles.extend(
                    held.into_iter().filter_map(|(id, trouble)| Some((rows.get(&id)?.clone(), trouble))),
                );
            }
            // What has been deleted may have been all that held another row.
            if !has_deleted || troubles.is_empty() {
                return Ok(troubles);
            }
        }
    }

    /// A foreign key would not do: some references have none, and some cascade.
    async fn remove_free(&mut self, place: usize, ids: &[&str]) -> Result<HashMap<String, Trouble>> {
        let (catalogue, mut held) = (self.catalogue.clone(), HashMap::new());
        let table @ Table { id, shape, .. } = &catalogue.tables[place];
        for referrer in &table.referrers {
            let start = format!(
                "select distinct {0} from {1} t where {2}{0} in",
                referrer.column, referrer.table, referrer.when
            );
            for [id] in self.select_in(&start, ids, "").await?.into_iter().map(cells) {
                held.insert(id, Trouble::Referred(referrer.name.clone()));
            }
        }
        let free = Vec::from_iter(ids.iter().filter(|id| !held.contains_key(**id)));
        let mut waiting = Vec::from_iter(free.chunks(CHUNK));
        while let Some(ids) = waiting.pop() {
            let list = self.list(ids);
            let parts = table.parts.iter().filter(|part| part.named_by.is_none());
            let all = parts.map(|part| (&part.shape.quoted, &part.link)).chain([(&shape.quoted, id)]);
            let statements =
                Vec::from_iter(all.map(|(from, id)| format!("delete from {from} where {id} in ({list})")));
            match (self.attempt(shape, &statements.join("; ")).await?, ids) {
                (Ok(()), _) => {}
                (Err(trouble), [id]) => _ = held.insert((**id).to_owned(), trouble),
                (Err(_), _) => waiting.extend(<[_; 2]>::from(ids.split_at(ids.len() / 2))),
            }
        }
        Ok(held)
    }

    /// Sets the flag of a row that is never deleted, such as a user.
    pub async fn retire(&mut self, place: usize, id: &str) -> Result<Result<(), Trouble>> {
        let catalogue = self.catalogue.clone();
        let table = &catalogue.tables[place];
        let Some(flag) = table.rule.flag.and_then(|flag| table.shape.column(flag.column())) else {
            return Ok(Ok(()));
        };
        let is_boolean = flag.kind == Kind::Boolean;
        let (value, id) = (if is_boolean { "true" } else { "1" }, self.literal(id));
        let update =
            format!("update {} set {} = {value} where {} = {id}", table.shape.quoted, flag.quoted, table.id);
        self.attempt(&table.shape, &update).await
    }
}
