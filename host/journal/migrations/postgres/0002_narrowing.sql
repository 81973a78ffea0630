-- The changes of the migration for SQLite, which explains them.

alter table erasures add column source text collate "C";

create table tombstone_routes (
    source text collate "C" not null,
    route text collate "C" not null,
    primary key (source, route)
);

alter table marks
    add column source text collate "C" not null default '',
    add column subject text collate "C" not null default '',
    drop constraint marks_pkey,
    add primary key (id, mark, source, subject);

alter table parked add column source text collate "C", add column route text collate "C", add column entry bigint,
    add column trace text;
update parked set source = stage_name where stage_kind = 'source';
-- These members come first in their items. The JSON functions would fail on an item that holds a NUL.
update parked set source = substring(encode(substring(item for 1000), 'escape') from '"source":"([^"]*)"')
where stage_kind = 'route';
update parked set route = substring(encode(substring(item for 1000), 'escape') from '"route":"([^"]*)"'),
    entry = substring(encode(substring(item for 1000), 'escape') from '"seq":([0-9]+)')::bigint
where stage_kind = 'sink';

alter table copies add column source text collate "C";

create table narrowings (
    route text collate "C" primary key,
    narrowing text not null
);

create table passed_over (
    kind text collate "C" not null,
    name text collate "C" not null,
    log text collate "C" not null,
    first_seq bigint not null,
    last_seq bigint not null,
    reason text collate "C" not null,
    passed_at bigint not null
);
create index passed_over_by_seq on passed_over (kind, name, log, last_seq);
create index passed_over_by_time on passed_over (passed_at);

create table holes (
    source text collate "C" not null,
    first_id bigint not null,
    last_id bigint not null,
    found_at bigint not null,
    primary key (source, last_id)
);

create table ended_sessions (
    id text collate "C" primary key,
    expires_at bigint not null
);

create table shared_cursors (
    id bigint primary key,
    seq bigint not null
);
alter table cursors add column follows bigint;

-- New rows come compressed, so PostgreSQL need not try.
alter table event_batches alter column events set storage external;
alter table entry_chunks alter column entries set storage external;

create table wrong_selectors (
    version text collate "C" primary key
);

alter table backfills add column route text collate "C", add column former text;

alter table last_pages
    add column entries bigint not null default 0,
    add column old_pages bigint not null default 0;
update last_pages set old_pages = page;
alter table entry_chunks add column feed_count bigint;

create table client_visits (
    client text collate "C" primary key,
    known_since bigint not null,
    last_seen bigint,
    steady_since bigint,
    saved_at bigint not null
);

create table feed_positions (
    client text collate "C" not null,
    route text collate "C" not null,
    category text collate "C" not null,
    page bigint not null,
    through bigint not null,
    ahead_start bigint not null,
    ahead_end bigint not null,
    asked_at bigint not null,
    saved_at bigint not null,
    primary key (client, route, category)
);

create table tokens (
    hash text collate "C" primary key,
    client text collate "C" not null,
    revoked_at bigint
);

create table lifted_marks (
    id text collate "C" primary key,
    number bigint not null
);
create index lifted_marks_by_number on lifted_marks (number);

create index parked_by_row on parked (stage_name, uuid) where stage_kind = 'sync';
