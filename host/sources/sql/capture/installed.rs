//! Compares the triggers in the database with those of the capture rules.

use anyhow::Result;
use indexmap::IndexSet;

use super::expressions::Form;
use super::schema::{CapturedTable, Schema};
use super::triggers::{self, Trigger};
use crate::config::Engine;
use crate::model::text::listed;
use crate::sources::sql::connection::{Connection, refusal};

pub(crate) struct Installed {
    pub name: String,
    /// The trigger is on this table, whose schema is not given.
    pub table: String,
    /// On PostgreSQL, this is true only if it is enabled on every partition.
    is_enabled: bool,
}

/// The triggers in the database differ from the configuration in these ways.
#[derive(Default)]
pub(crate) struct TriggerDifference {
    pub to_create: Vec<Trigger>,
    pub to_drop: Vec<Installed>,
    /// The changes to these tables are not captured as their rules say.
    uncaptured: IndexSet<String>,
    /// This many of those to drop do the work of one to create, in an earlier form.
    earlier: usize,
}

/// Returns the triggers that write to this outbox.
pub(crate) async fn installed(db: &mut Connection, outbox: &str) -> Result<Vec<Installed>> {
    let sql = match db.engine {
        Engine::Postgres => {
            "select proname, (array_agg(c.relname::text order by t.oid))[1], case when bool_and(tgenabled in ('O', 'A')) then 1 end
             from pg_proc p left join pg_trigger t on tgfoid = p.oid left join pg_class c on c.oid = tgrelid
             where proname like 'feedweir%' and pg_function_is_visible(p.oid) group by proname"
        }
        Engine::MySql => {
            "select trigger_name, event_object_table, 1 from information_schema.triggers where trigger_schema = database()"
        }
        Engine::Sqlite => "select name, tbl_name, 1 from sqlite_schema where type = 'trigger'",
    };
    let prefix = triggers::prefix(outbox);
    let of_outbox = |row: Vec<Option<String>>| {
        let [name, table, enabled]: [Option<String>; 3] = row.try_into().ok()?;
        let name = name.filter(|name| name.starts_with(&prefix))?;
        Some(Installed { name, table: table.unwrap_or_default(), is_enabled: enabled.is_some() })
    };
    Ok(db.texts(sql).await?.into_iter().filter_map(of_outbox).collect())
}

impl Installed {
    /// A trigger stays with a table that is renamed, as when a migration swaps in a copy.
    pub fn is_on(&self, table: &str) -> bool {
        self.table.eq_ignore_ascii_case(table.split_once('.').map_or(table, |(_, name)| name))
    }

    fn is(&self, trigger: &Trigger) -> bool {
        self.name == trigger.name && self.is_enabled && self.is_on(&trigger.table)
    }
}

impl TriggerDifference {
    pub async fn find(db: &mut Connection, outbox: &str, schema: &Schema<'_>) -> Result<Self> {
        let (engine, mut difference) =
            (db.engine, Self { to_drop: installed(db, outbox).await?, ..Self::default() });
        for table in &schema.tables {
            // `outbox sql` cannot know the columns' types without a connection.
            let untyped = CapturedTable::unchecked(table.name, table.rule);
            let forms = [(Form::Current, table), (Form::Current, &untyped), (Form::First, table)];
            let [wanted, untyped, first] =
                forms.map(|(form, table)| triggers::of_table(engine, form, outbox, table));
            for ((wanted, untyped), first) in wanted.into_iter().zip(untyped).zip(first) {
                let has =
                    |trigger: &Trigger| difference.to_drop.iter().any(|installed| installed.is(trigger));
                let is_first_as_good = engine == Engine::MySql && table.timestamps.is_empty();
                if has(&wanted) {
                    difference.to_drop.retain(|installed| installed.name != wanted.name);
                } else if is_first_as_good && has(&first) && has_json_functions(db).await? {
                    difference.to_drop.retain(|installed| installed.name != first.name);
                } else {
                    if has(&untyped) || has(&first) {
                        difference.earlier += 1;
                    } else {
                        difference.uncaptured.insert(table.name.to_owned());
                    }
                    // One of the same name is dropped as the new one is created.
                    difference.to_drop.retain(|installed| installed.name != wanted.name);
                    difference.to_create.push(wanted);
                }
            }
        }
        Ok(difference)
    }

    pub fn misses_changes(&self) -> bool {
        !self.uncaptured.is_empty()
    }

    /// Returns None if nothing differs.
    pub fn warning(&self, source: &str) -> Option<String> {
        const DIFFER: &str = "the triggers in the database differ from the configuration";
        let what = if !self.uncaptured.is_empty() {
            format!(
                "{DIFFER}: those of {} are missing, disabled, outdated or hidden from this user",
                listed(&self.uncaptured)
            )
        } else if self.to_drop.len() > self.earlier {
            format!("{DIFFER}: some belong to no rule")
        } else if self.earlier > 0 {
            "the triggers are of an earlier form, which is less safe and copies times in the writer's zone"
                .into()
        } else {
            return None;
        };
        Some(format!("{what}. Run `feedweir outbox install {source}`"))
    }
}

async fn has_json_functions(db: &mut Connection) -> Result<bool> {
    match db.texts("select json_object()").await {
        Err(error) if refusal(&error).is_some() => Ok(false),
        result => result.map(|_| true),
    }
}
