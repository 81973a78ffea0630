-- An id that is no UUID is erased in this source alone. With null it is erased in all.
alter table erasures add column source text;

-- The routes on which a source's tombstones were published. An entry of format 1 does not name its
-- source, so an erasure in one source reaches it if it lies on one of these routes.
create table tombstone_routes (
    source text not null,
    route text not null,
    primary key (source, route)
) strict, without rowid;

-- A mark may be narrowed to one source, to one subject, or to both. '' stands for any.
create table narrowed_marks (
    id text not null,
    mark text not null,
    set_at integer not null,
    source text not null default '',
    subject text not null default '',
    primary key (id, mark, source, subject)
) strict, without rowid;
insert into narrowed_marks (id, mark, set_at) select id, mark, set_at from marks;
drop table marks;
alter table narrowed_marks rename to marks;

-- `source` is that of the item's event. A sink's item also has its route, and its seq there.
alter table parked add column source text;
alter table parked add column route text;
alter table parked add column entry integer;
alter table parked add column trace text;
update parked set source = stage_name where stage_kind = 'source';
update parked set source = cast(item as text) ->> '$[0].source' where stage_kind = 'route';
update parked set route = cast(item as text) ->> '$.route',
    entry = coalesce(cast(item as text) ->> '$.item.entry.seq', cast(item as text) ->> '$.item.commit.seq')
where stage_kind = 'sink';

alter table copies add column source text;

-- What narrowed each route when it last ran, as JSON. The row '' has the setting `on_missing`.
create table narrowings (
    route text primary key,
    narrowing text not null
) strict, without rowid;

-- Numbers that a stage's cursor has passed although their items did not go out.
create table passed_over (
    kind text not null,
    name text not null,
    log text not null,
    first_seq integer not null,
    last_seq integer not null,
    reason text not null,
    passed_at integer not null
) strict;
create index passed_over_by_seq on passed_over (kind, name, log, last_seq);
create index passed_over_by_time on passed_over (passed_at);

-- Ids that were missing from a source's table when later ones were read.
create table holes (
    source text not null,
    first_id integer not null,
    last_id integer not null,
    found_at integer not null,
    primary key (source, last_id)
) strict, without rowid;

-- Console sessions that were signed out of, until they would have expired.
create table ended_sessions (
    id text primary key,
    expires_at integer not null
) strict, without rowid;

-- New rows of `event_batches` and `entry_chunks` are packed, as `logs/encoding.rs` describes. The rows
-- of format 1 stay JSON, so that opening a large journal takes no longer than opening a small one.

-- A route whose cursor `follows` one of these has also passed the events up to its `seq`.
create table shared_cursors (
    id integer primary key,
    seq integer not null
) strict;
alter table cursors add column follows integer;

-- Plugins whose selector is not to be used, each by the start of its digest.
create table wrong_selectors (
    version text primary key
) strict, without rowid;

-- A backfill with a `route` is for that route alone. A resend's `former` is a JSON list of the answers
-- that its subject had, and it is only for the routes that did not keep those.
alter table backfills add column route text;
alter table backfills add column former text;

-- A feed counts its entries, and a chunk has the count that it brought the feed to. The count begins with
-- this format: the chunks on the first `old_pages` may have none.
alter table last_pages add column entries integer not null default 0;
alter table last_pages add column old_pages integer not null default 0;
update last_pages set old_pages = page;
alter table entry_chunks add column feed_count integer;

-- Since when each client has been in the configuration, its last request, and since when it has
-- been coming with no long gap.
create table client_visits (
    client text primary key,
    known_since integer not null,
    last_seen integer,
    steady_since integer,
    saved_at integer not null
) strict, without rowid;

-- Where a client is in an Atom feed, as `model/feed_position.rs` describes it.
create table feed_positions (
    client text not null,
    route text not null,
    category text not null,
    page integer not null,
    through integer not null,
    ahead_start integer not null,
    ahead_end integer not null,
    asked_at integer not null,
    saved_at integer not null,
    primary key (client, route, category)
) strict, without rowid;

-- The SHA-256 of each token that a site has had, or that was replaced.
create table tokens (
    hash text primary key,
    client text not null,
    revoked_at integer
) strict, without rowid;

-- The ids whose marks were lifted, so that sync can compare what it withheld meanwhile. The head '#lifts' numbers them.
create table lifted_marks (
    id text primary key,
    number integer not null
) strict, without rowid;
create index lifted_marks_by_number on lifted_marks (number);

create index parked_by_row on parked (stage_name, uuid) where stage_kind = 'sync';

-- Single values that the journal keeps of itself, as JSON. `state/facts.rs` lists them.
create table facts (
    name text primary key,
    value text not null
) strict, without rowid;

-- A CRC-32 of the envelope, and of the item. The rows of format 1 have none.
alter table commits add column checksum integer;
alter table parked add column checksum integer;

-- Says which rows of a log may hold an id, as `logs/id_index.rs` describes. It is made anew for a copy.
create table id_index (
    log text not null,
    bucket integer not null,
    first_key integer not null,
    last_key integer not null,
    postings blob not null
) strict;
create unique index id_index_by_bucket on id_index (log, bucket, last_key);

-- Disclosures are appended to the first table, and later sorted into the second: see `accounting/store.rs`.
create table disclosure_log (
    id integer primary key,
    newest_at integer not null,
    disclosures blob not null
) strict;
create table disclosure_index (
    bucket integer not null,
    span integer not null,
    newest_at integer not null,
    postings blob not null
) strict;
create unique index disclosure_index_by_bucket on disclosure_index (bucket, span);

-- The entries that a process may send before it next writes its disclosures, as JSON.
create table reservations (
    instance text primary key,
    renewed_at integer not null,
    spans text not null
) strict, without rowid;

-- It is no longer known in full which subjects these routes have published.
create table partly_forgotten (
    route text primary key
) strict, without rowid;
insert into partly_forgotten select distinct route from last_pages own
where (select min(page) from entry_chunks where route = own.route and category = own.category) > 1;

-- The keyed hash of each id that was ever erased, with the time of its last erasure.
create table erased_hashes (
    hash integer primary key,
    erased_at integer not null,
    is_restored integer not null,
    saved_at integer not null
) strict;
create index erased_hashes_by_time on erased_hashes (saved_at);

-- An erasure at this time has left no more of the answer than the deletion of the subject's rows needs.
alter table remembered add column erased_at integer;
create index remembered_by_erasure on remembered (erased_at) where erased_at is not null;

-- `about` is the keyed hash of the subject or resource that an action names.
create table audit (
    id integer primary key,
    at integer not null,
    client text not null,
    address text,
    action text not null,
    target text not null,
    detail text not null,
    about integer
) strict;
create index audit_by_action on audit (action, id);
create index audit_by_time on audit (at);

-- Erasures, marks, retirements and rotations, encrypted, until they are in the backup's folder too.
create table decisions (
    id integer primary key,
    sealed blob not null
) strict;

-- Every seq that is given out after a restore is above its epoch's number. See `restoring/epochs.rs`.
create table epochs (
    number integer primary key,
    began_at integer not null,
    cause text not null,
    disclosed_through integer -- until the later disclosures are taken back from the backup's folder
) strict;
-- For each epoch, its number and the feed's last page when it began, as in '31000000:7 '.
alter table last_pages add column epochs text not null default '';
