//! Lists the keys of a table's rows, or of some patients', a page at a time. It takes no lock.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::catalogue::{Catalogue, Class, Table};
use super::{Db, RowKey, cells};
use crate::sources::sql::dialect::as_integer;

/// A walk goes through every clinical table, for the people who have these numbers.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::sync) struct PatientWalk {
    pub ids: Vec<String>,
    /// The walk has done so many steps, each of which is one way from a table to its owner.
    step: usize,
    /// Within the step it has passed this owner's row with this number.
    after: Option<(String, String)>,
}

/// A row that has no usable key is listed as `#NUMBER`, so that it can be reported.
fn key_of(place: usize, table: &Table, id: &str, key: String) -> RowKey {
    RowKey { table: place, key: if table.is_key(&key) { key } else { format!("#{id}") } }
}

/// Gives each way from a table `t` to its owner: the table's place, what to select from, and the owner's number there.
fn ways_to_owners(catalogue: &Catalogue, place: usize) -> Vec<(usize, String, String)> {
    let table = &catalogue.tables[place];
    let from = format!("{} t", table.shape.quoted);
    let owners = table.owner_columns().map(|column| &column.quoted);
    let owners = owners.chain((place == catalogue.people).then_some(&table.id));
    let mut ways = Vec::from_iter(owners.map(|owner| (place, from.clone(), format!("t.{owner}"))));
    if let Some((column, parent)) = table.parent_column() {
        let parent = &catalogue.tables[parent];
        let from = format!("{from} join {} p on p.{} = t.{}", parent.shape.quoted, parent.id, column.quoted);
        ways.extend(parent.owner_columns().next().map(|owner| (place, from, format!("p.{}", owner.quoted))));
    }
    ways.retain(|_| table.class == Class::Clinical);
    ways
}

impl PatientWalk {
    pub fn new(ids: Vec<String>) -> Self {
        Self { ids, ..Self::default() }
    }
}

impl Db {
    /// Gives the next rows after the one with this number, and the number to go on from if there may be more.
    pub async fn page(
        &mut self,
        place: usize,
        after: Option<&str>,
        limit: usize,
    ) -> Result<(Vec<RowKey>, Option<String>)> {
        let catalogue = self.catalogue.clone();
        let table @ Table { id, key, shape, .. } = &catalogue.tables[place];
        let test = after.map(|after| format!("{id} > {}", self.literal(after)));
        let test = table.when.clone() + test.as_deref().unwrap_or("1 = 1");
        let query =
            format!("select {id}, {key} from {} t where {test} order by {id} limit {limit}", shape.quoted);
        let rows = Vec::from_iter(self.sql.texts(&query).await?.into_iter().map(cells::<2>));
        let next = rows.get(limit - 1).map(|[id, _]| id.clone());
        Ok((rows.into_iter().map(|[id, key]| key_of(place, table, &id, key)).collect(), next))
    }

    /// Gives the walk's next rows, which are fewer than `limit` only at its end.
    pub async fn patients_page(&mut self, walk: &mut PatientWalk, limit: usize) -> Result<Vec<RowKey>> {
        let (catalogue, mut rows) = (self.catalogue.clone(), Vec::new());
        let steps =
            Vec::from_iter((0..catalogue.tables.len()).flat_map(|place| ways_to_owners(&catalogue, place)));
        while let Some((place, from, owner)) = steps.get(walk.step).filter(|_| !walk.ids.is_empty()) {
            let (table, room) = (&catalogue.tables[*place], limit - rows.len());
            let (id, mut test) = (&table.id, format!("{}{owner} in ({})", table.when, self.list(&walk.ids)));
            if let Some((last_owner, last_id)) = &walk.after {
                let [last_owner, last_id] = [last_owner, last_id].map(|text| self.literal(text));
                test += &format!(
                    " and ({owner} > {last_owner} or {owner} = {last_owner} and t.{id} > {last_id})"
                );
            }
            // This is the order of the owner's index, so no page needs a sort.
            let query = format!(
                "select {owner}, t.{id}, t.{} from {from} where {test} order by {owner}, t.{id} limit {room}",
                table.key
            );
            for [owner, id, key] in self.sql.texts(&query).await?.into_iter().map(cells) {
                rows.push(key_of(*place, table, &id, key));
                walk.after = Some((owner, id));
            }
            if rows.len() == limit {
                break;
            }
            (walk.step, walk.after) = (walk.step + 1, None);
        }
        Ok(rows)
    }

    /// Gives each of these rows that exists the folded keys of its owners, and reads no more of it.
    pub async fn owners_of(&mut self, rows: Vec<&RowKey>) -> Result<HashMap<RowKey, Vec<String>>> {
        let (catalogue, mut owners) = (self.catalogue.clone(), HashMap::<_, Vec<_>>::new());
        let Table { id, key, shape, .. } = &catalogue.tables[catalogue.people];
        for place in BTreeSet::from_iter(rows.iter().map(|row| row.table)) {
            let keys = Vec::from_iter(rows.iter().filter(|row| row.table == place).map(|row| &row.key));
            for (_, from, owner) in ways_to_owners(&catalogue, place) {
                let (own, people) = (&catalogue.tables[place].key, &shape.quoted);
                // An owner's number may be stored as text.
                let (owner, when) = (as_integer(self.sql.engine, &owner), &catalogue.tables[place].when);
                let start = format!(
                    "select t.{own}, o.{key} from {from} join {people} o on o.{id} = {owner} where {when}t.{own} in"
                );
                for [key, owner] in self.select_in(&start, &keys, "").await?.into_iter().map(cells) {
                    owners.entry(RowKey { table: place, key }).or_default().push(owner.to_ascii_lowercase());
                }
            }
        }
        Ok(owners)
    }

    /// Lists a table's rows that have one of these values in a quoted column. `more` goes on from that test.
    pub async fn rows_with(
        &mut self,
        place: usize,
        column: &str,
        values: &[&str],
        more: &str,
    ) -> Result<Vec<RowKey>> {
        let catalogue = self.catalogue.clone();
        let table @ Table { id, key, shape, .. } = &catalogue.tables[place];
        let start = format!("select {id}, {key} from {} where {column} in", shape.quoted);
        let rows = self.select_in(&start, values, more);
        Ok(rows.await?.into_iter().map(cells).map(|[id, key]| key_of(place, table, &id, key)).collect())
    }
}
