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

create table facts (
    name text collate "C" primary key,
    value text not null
);

alter table commits add column checksum bigint;
alter table parked add column checksum bigint;

create table id_index (
    log text collate "C" not null,
    bucket bigint not null,
    first_key bigint not null,
    last_key bigint not null,
    postings bytea not null,
    primary key (log, bucket, last_key)
);

create table disclosure_log (
    id bigint primary key,
    newest_at bigint not null,
    disclosures bytea not null
);
create table disclosure_index (
    bucket bigint not null,
    span bigint not null,
    newest_at bigint not null,
    postings bytea not null,
    primary key (bucket, span)
);
-- Hashes do not pack, and trying takes time.
alter table id_index alter column postings set storage external;
alter table disclosure_log alter column disclosures set storage external;
alter table disclosure_index alter column postings set storage external;

create table reservations (
    instance text collate "C" primary key,
    renewed_at bigint not null,
    spans text not null
);

create table partly_forgotten (
    route text collate "C" primary key
);
insert into partly_forgotten select distinct route from last_pages own
where (select min(page) from entry_chunks where route = own.route and category = own.category) > 1;

create table erased_hashes (
    hash bigint primary key,
    erased_at bigint not null,
    is_restored bigint not null,
    saved_at bigint not null
);
create index erased_hashes_by_time on erased_hashes (saved_at);

alter table remembered add column erased_at bigint;
create index remembered_by_erasure on remembered (erased_at) where erased_at is not null;

create table audit (
    id bigint primary key,
    at bigint not null,
    client text collate "C" not null,
    address text,
    action text collate "C" not null,
    target text not null,
    detail text not null,
    about bigint
);
create index audit_by_action on audit (action, id);
create index audit_by_time on audit (at);

create table decisions (
    id bigint primary key,
    sealed bytea not null
);

create table epochs (
    number bigint primary key,
    began_at bigint not null,
    cause text not null,
    disclosed_through bigint
);
alter table last_pages add column epochs text not null default '';
