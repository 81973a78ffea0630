//! Creates and drops the outbox table and the capture triggers. Each command returns a report to print.

use std::slice;

use anyhow::{Context, Result, ensure};

use super::capture::expressions::Form;
use super::capture::installed::{Installed, TriggerDifference, installed};
use super::capture::schema::{CapturedTable, Schema};
use super::capture::triggers;
use super::connection::Connection;
use super::hazards::{self, Gravity};
use super::layout::{self, Layout};
use super::outbox::Outbox;
use super::{SqlSource, dialect, trials};
use crate::config::{Database, Engine};
use crate::model::text::{causes, count, printable};
use crate::sources::Tried;

/// Returns the SQL that `install` would run on a database that has nothing of feedweir's.
pub(crate) async fn sql(source: &SqlSource) -> Result<String> {
    if !source.columns.is_empty() {
        return Ok("-- `columns` maps a table that exists, so there is nothing to create.".into());
    }
    let (engine, rules) = (source.db.url.engine(), &source.capture.rules);
    let mut lines = vec![format!("{};", dialect::create_outbox(engine, &source.table))];
    if rules.is_empty() {
        return Ok(lines.join("\n"));
    }
    // Whoever prepares a migration may have no way into the database.
    let Schema { tables, notes, .. } = match Connection::open(&source.db).await {
        Ok(mut db) => Schema::check(&mut db, &source.capture).await?,
        Err(error) => Schema {
            tables: rules.iter().map(|(name, rule)| CapturedTable::unchecked(name, rule)).collect(),
            notes: vec![format!(
                "Not checked, and a wrong column would fail the application's writes: {}",
                causes(&error)
            )],
            ..Schema::default()
        },
    };
    lines.extend(notes.iter().map(|note| format!("-- {}", printable(note))));
    let end = if engine == Engine::MySql { "//" } else { ";" };
    lines.extend((engine == Engine::MySql).then(|| "delimiter //".into()));
    let all = tables.iter().flat_map(|table| triggers::of_table(engine, Form::Current, &source.table, table));
    for trigger in all {
        lines.push(format!("\n{}{end}", triggers::drop_statement(engine, &trigger.name)));
        lines.extend(trigger.statements.iter().map(|statement| format!("{statement}{end}")));
    }
    lines.extend((engine == Engine::MySql).then(|| "delimiter ;".into()));
    Ok(lines.join("\n"))
}

pub(crate) async fn install(source: &SqlSource) -> Result<String> {
    let table = &source.table;
    if let Database::Sqlite(file) = &source.db.url
        && source.columns.is_empty()
        && source.capture.rules.is_empty()
        && !file.exists()
    {
        std::fs::File::create_new(file).with_context(|| format!("cannot create {}", file.display()))?;
    }
    let mut db = Connection::open(&source.db).await?;
    let schema = Schema::check(&mut db, &source.capture).await.context("nothing was changed")?;
    let columns = layout::columns(&mut db, table).await?;
    let is_new = columns.is_empty();
    let (mut report, order) = if is_new {
        let is_mapped = !source.columns.is_empty();
        ensure!(!is_mapped, "`columns` maps a table that exists, but there is no table \"{table}\"");
        (vec![format!("Created the table \"{table}\".")], "id".into())
    } else {
        let layout = Layout::new(&mut db, source, columns).await?;
        trials::drain(&mut db, table).await?;
        (
            vec![format!("The table \"{table}\" is there already, and feedweir can read it.")],
            layout.order().name.clone(),
        )
    };
    let checked = hazards::check(&mut db, source, &order, &schema, Gravity::RefusedAtInstall).await;
    let warnings = checked.context("nothing was changed")?;
    let difference = TriggerDifference::find(&mut db, table, &schema).await?;
    let mut undo = Some(Vec::new());
    if let Err(error) = apply(&mut db, table, is_new, &schema, &difference, &mut undo).await {
        // MySQL commits each statement. The others roll back as the connection closes.
        if db.engine == Engine::MySql {
            drop(db);
            let Some(undo) = undo else {
                return Err(error.context("it is half done: mend this, and install again"));
            };
            let mut db = Connection::open(&source.db).await?;
            for statement in undo.iter().rev() {
                let failed = || format!("{}; and cannot undo what was done", causes(&error));
                db.execute(statement).await.with_context(failed)?;
            }
        }
        return Err(error.context("nothing was changed"));
    }
    db.close().await;
    if !schema.tables.is_empty() || !difference.to_drop.is_empty() {
        let tables = count(schema.tables.len(), "table", "tables");
        let created = count(difference.to_create.len(), "trigger", "triggers");
        let dropped = difference.to_drop.len();
        report.push(format!("Capturing {tables}: created {created}, and dropped {dropped}."));
    }
    let warnings = warnings.iter().map(|warning| format!("Warning: {}", printable(warning))).collect();
    Ok([report, schema.notes, warnings].concat().join("\n"))
}

/// Does for `check --connect` what `run` does before it reads a row, and what `install` checks.
pub(super) async fn try_source(name: &str, source: &SqlSource) -> Result<Tried> {
    let mut outbox = Outbox::open(name, source).await?;
    let (db, order) = (&mut outbox.db, &outbox.layout.order().name);
    let schema = Schema::check(db, &source.capture).await?;
    trials::drain(db, &source.table).await?;
    let mut warnings = hazards::check(db, source, order, &schema, Gravity::StopsSource).await?;
    warnings.extend(TriggerDifference::find(db, &source.table, &schema).await?.warning(name));
    outbox.close().await;
    Ok(Tried { found: format!("this user may read and delete the rows of \"{}\"", source.table), warnings })
}

/// New triggers come before the old ones go, so that no change is missed in between. `undo` gets the
/// statements that take back what is done, or becomes `None` once that would leave a table with no trigger.
async fn apply(
    db: &mut Connection,
    table: &str,
    is_new: bool,
    schema: &Schema<'_>,
    difference: &TriggerDifference,
    undo: &mut Option<Vec<String>>,
) -> Result<()> {
    let (engine, outbox) = (db.engine, dialect::quote_table(db.engine, table));
    db.execute(dialect::begin_change(engine)).await?;
    if is_new {
        let create = dialect::create_outbox(engine, table);
        db.execute(&create).await.with_context(|| format!("cannot create the table \"{table}\""))?;
        undo.iter_mut().for_each(|undo| undo.push(format!("drop table {outbox}")));
    }
    if !difference.to_create.is_empty() {
        trials::insert(db, table, schema, is_new)
            .await
            .context("the triggers could not insert into the outbox")?;
    }
    let takes_only_one = engine == Engine::MySql
        && db.text("select version()").await?.is_some_and(|version| version.starts_with("5.6."));
    for trigger in &difference.to_create {
        // MySQL 5.6 takes one trigger for each operation, so there the table is locked while they are swapped.
        let is_in_the_way = |old: &&Installed| {
            takes_only_one
                && old.is_on(&trigger.table)
                && old.name.rsplit('_').nth(1) == Some(trigger.operation)
        };
        let in_the_way = Vec::from_iter(
            difference
                .to_drop
                .iter()
                .filter(is_in_the_way)
                .map(|old| triggers::drop_statement(engine, &old.name)),
        );
        let drop = triggers::drop_statement(engine, &trigger.name);
        let mut statements = [&in_the_way[..], slice::from_ref(&drop), &trigger.statements].concat();
        if !in_the_way.is_empty() {
            let lock = dialect::lock(engine, &dialect::quote_table(engine, &trigger.table));
            db.execute(&lock).await.with_context(|| format!("cannot lock \"{}\"", trigger.table))?;
            statements.push("unlock tables".into());
            *undo = None;
        }
        for statement in statements {
            db.execute(&statement)
                .await
                .with_context(|| format!("cannot create a trigger on \"{}\"", trigger.table))?;
        }
        undo.iter_mut().for_each(|undo| undo.push(drop.clone()));
    }
    if is_new {
        trials::drain(db, table).await?;
    }
    *undo = None;
    drop_triggers(db, &difference.to_drop).await
}

async fn drop_triggers(db: &mut Connection, triggers: &[Installed]) -> Result<()> {
    for Installed { name, .. } in triggers {
        let statement = triggers::drop_statement(db.engine, name);
        db.execute(&statement).await.with_context(|| format!("cannot drop the trigger {name}"))?;
    }
    db.execute("commit").await.map(drop)
}

pub(crate) async fn remove(source: &SqlSource) -> Result<String> {
    let name = &source.table;
    if !source.columns.is_empty() {
        let why = "it is mapped by `columns`, so feedweir did not create it";
        return Ok(format!("Kept the table \"{name}\": {why}."));
    }
    let mut db = Connection::open(&source.db).await?;
    let installed = installed(&mut db, name).await?;
    if installed.is_empty() {
        // Triggers that stayed behind with no table would fail the application's every write.
        let could_be_hidden = db.engine == Engine::MySql && !source.capture.rules.is_empty();
        ensure!(
            !could_be_hidden || may_see_triggers(&mut db).await?,
            "this user lacks the privilege TRIGGER on the database, and cannot see whether triggers still write to \"{name}\""
        );
        return remove_table(db, source).await;
    }
    db.execute(dialect::begin_change(db.engine)).await?;
    drop_triggers(&mut db, &installed).await?;
    Ok(format!(
        "Dropped {}.\n{}",
        count(installed.len(), "trigger", "triggers"),
        remove_table(db, source).await?
    ))
}

async fn may_see_triggers(db: &mut Connection) -> Result<bool> {
    let mut grants = db.texts("show grants").await?.into_iter().flatten().flatten();
    Ok(grants.any(|grant| grant.contains("TRIGGER") || grant.contains("ALL PRIVILEGES")))
}

async fn remove_table(mut db: Connection, source: &SqlSource) -> Result<String> {
    let name = &source.table;
    let columns = layout::columns(&mut db, name).await?;
    if columns.is_empty() {
        return Ok(format!("There is no table \"{name}\"."));
    }
    Layout::new(&mut db, source, columns).await.context("that table is no outbox, and is kept")?;
    // Without the lock, a row could be committed between the look and the drop.
    let table = dialect::quote_table(db.engine, name);
    db.execute(&dialect::lock(db.engine, &table)).await.context("cannot lock the table")?;
    let has_rows = db.text(&format!("select 'yes' from {table} limit 1")).await?.is_some();
    if !has_rows {
        db.execute(&format!("drop table {table}")).await.context("cannot drop the table")?;
    }
    db.execute(if db.engine == Engine::MySql { "unlock tables" } else { "commit" }).await?;
    db.close().await;
    Ok(if has_rows {
        format!("Kept the table \"{name}\": it has rows. Let `feedweir run` drain it, then remove it.")
    } else {
        format!("Dropped the table \"{name}\".")
    })
}
