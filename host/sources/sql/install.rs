//! Creates and drops the outbox table and the capture triggers. Each command returns a report to print.

use anyhow::{Context, Result, ensure};

use super::capture::schema::Schema;
use super::capture::triggers::{self, TriggerDifference};
use super::connection::Connection;
use super::layout::{self, Layout};
use super::{SqlSource, dialect};
use crate::config::{Database, Engine};
use crate::model::text::{causes, count, printable};

/// Returns the SQL that `install` would run on a database that has nothing of feedweir's.
pub(crate) async fn sql(source: &SqlSource) -> Result<String> {
    if !source.columns.is_empty() {
        return Ok("-- `columns` maps a table that exists, so there is nothing to create.".into());
    }
    let (engine, mut rules) = (source.db.url.engine(), source.capture.rules.clone());
    let mut lines = vec![format!("{};", dialect::create_outbox(engine, &source.table))];
    if rules.is_empty() {
        return Ok(lines.join("\n"));
    }
    // Whoever prepares a migration may have no way into the database.
    let notes = match Connection::open(&source.db).await {
        Ok(mut db) => {
            let Schema { tables, notes, .. } = Schema::check(&mut db, &source.capture).await?;
            rules.retain(|name, _| tables.iter().any(|table| table.name == name));
            notes
        }
        Err(error) => {
            let why = causes(&error);
            vec![format!("Not checked, and a wrong column would fail the application's writes: {why}")]
        }
    };
    lines.extend(notes.iter().map(|note| format!("-- {}", printable(note))));
    let end = if engine == Engine::MySql { "//" } else { ";" };
    lines.extend((engine == Engine::MySql).then(|| "delimiter //".into()));
    let all = rules.iter().flat_map(|(table, rule)| triggers::of_rule(engine, &source.table, table, rule));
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
    let mut report = if is_new {
        let is_mapped = !source.columns.is_empty();
        ensure!(!is_mapped, "`columns` maps a table that exists, but there is no table \"{table}\"");
        vec![format!("Created the table \"{table}\".")]
    } else {
        Layout::new(source, columns)?;
        vec![format!("The table \"{table}\" is there already, and feedweir can read it.")]
    };
    let difference = TriggerDifference::find(&mut db, table, &schema).await?;
    let mut undo = Vec::new();
    if let Err(error) = apply(&mut db, table, is_new, &difference, &mut undo).await {
        // MySQL commits each statement. The others roll back as the connection closes.
        if db.engine == Engine::MySql {
            let mut db = Connection::open(&source.db).await?;
            for statement in undo.iter().rev() {
                let failed = || format!("{}; and cannot undo what was done", causes(&error));
                db.execute(statement).await.with_context(failed)?;
            }
        }
        return Err(error.context("nothing was changed"));
    }
    db.close().await;
    if !schema.tables.is_empty() || !difference.outdated.is_empty() {
        let tables = count(schema.tables.len(), "table", "tables");
        let created = count(difference.missing.len(), "trigger", "triggers");
        let dropped = difference.outdated.len();
        report.push(format!("Capturing {tables}: created {created}, and dropped {dropped}."));
    }
    Ok([report, schema.notes].concat().join("\n"))
}

/// New triggers come before the old ones go, so that no change is missed in between.
async fn apply(
    db: &mut Connection,
    table: &str,
    is_new: bool,
    difference: &TriggerDifference,
    undo: &mut Vec<String>,
) -> Result<()> {
    let (engine, outbox) = (db.engine, dialect::quote_table(db.engine, table));
    db.execute(dialect::begin_change(engine)).await?;
    if is_new {
        let create = dialect::create_outbox(engine, table);
        db.execute(&create).await.with_context(|| format!("cannot create the table \"{table}\""))?;
        undo.push(format!("drop table {outbox}"));
    }
    if !difference.missing.is_empty() {
        // The triggers run as this user, and would fail the application's every write.
        let insert = format!(
            "explain insert into {outbox} (kind, action, uuid, subject, attributes) values ('', '', '', '', '')"
        );
        db.execute(&insert).await.context("the triggers could not insert into the outbox")?;
    }
    for trigger in &difference.missing {
        let drop = triggers::drop_statement(engine, &trigger.name);
        let drop_first = (engine == Engine::Postgres).then_some(&drop);
        for statement in drop_first.into_iter().chain(&trigger.statements) {
            let failed = || format!("cannot create a trigger on \"{}\"", trigger.table);
            db.execute(statement).await.with_context(failed)?;
        }
        undo.push(drop);
    }
    // From here on, undoing would leave a table with no trigger.
    undo.clear();
    drop_triggers(db, &difference.outdated).await
}

async fn drop_triggers(db: &mut Connection, names: &[String]) -> Result<()> {
    for name in names {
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
    let installed = triggers::installed(&mut db, name).await?;
    let names: Vec<String> = installed.into_iter().map(|(name, _)| name).collect();
    if names.is_empty() {
        // Triggers that stayed behind with no table would fail the application's every write.
        let could_be_hidden = db.engine == Engine::MySql && !source.capture.rules.is_empty();
        ensure!(
            !could_be_hidden || may_see_triggers(&mut db).await?,
            "this user lacks the privilege TRIGGER on the database, and cannot see whether triggers still write to \"{name}\""
        );
        return remove_table(db, source).await;
    }
    db.execute(dialect::begin_change(db.engine)).await?;
    drop_triggers(&mut db, &names).await?;
    Ok(format!("Dropped {}.\n{}", count(names.len(), "trigger", "triggers"), remove_table(db, source).await?))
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
    Layout::new(source, columns).context("that table is no outbox, and is kept")?;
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
