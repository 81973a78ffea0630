-- Times are microseconds since 1970. A released migration never changes: add another,
-- and one of the same number for PostgreSQL.

-- The last seq that each log has given out: '' is the event log, any other a route's entries.
create table heads (
    log text primary key,
    last_seq integer not null,
    written_at integer not null
) strict, without rowid;

-- The event log, one row for each batch that a source committed: a JSON list of events.
-- A parked row uses up a seq, so the list may have fewer events than the range has numbers.
create table event_batches (
    last_seq integer primary key,
    first_seq integer not null,
    source text not null,
    recorded_at integer not null,
    events blob not null
) strict;
create index event_batches_by_source on event_batches (source, last_seq);

-- The entry log. A chunk is a JSON list of the entries that one commit put on one Atom page,
-- so the chunks of different categories interleave. It spans fewer than 256 seqs.
create table entry_chunks (
    route text not null,
    first_seq integer not null,
    last_seq integer not null,
    category text not null, -- in lower case
    page integer not null,
    oldest_event integer not null,
    newest_event integer not null,
    published_at integer not null,
    entries blob not null
) strict;
create unique index entry_chunks_by_seq on entry_chunks (route, first_seq);
create index entry_chunks_by_page on entry_chunks (route, category, page, first_seq);
create index entry_chunks_by_event on entry_chunks (route, newest_event, oldest_event);

-- For a route's entries that came from one commit in FerroEHR: its envelope as the route passes it
-- on, and a JSON list of every id that it names. Both are blanks once one of those is erased.
create table commits (
    route text not null,
    first_seq integer not null,
    last_seq integer not null,
    domain text not null,
    event integer not null,
    unpruned integer not null, -- how many of its entries are still kept
    label text not null,
    ids blob not null,
    envelope blob not null
) strict;
create unique index commits_by_seq on commits (route, last_seq);
create index commits_by_domain on commits (route, domain, last_seq);

-- The last page of each Atom feed, and the room that is left on it.
create table last_pages (
    route text not null,
    category text not null,
    page integer not null,
    entries_left integer not null,
    bytes_left integer not null,
    original_page integer not null, -- of the feed that it takes over; else 0
    primary key (route, category)
) strict, without rowid;

-- How far a stage has come in a log, and whatever else it has to remember with that.
create table cursors (
    kind text not null,
    name text not null,
    log text not null,
    domain text not null, -- FerroEHR's; 'clinical' where there are none
    seq integer not null,
    state blob not null,
    primary key (kind, name, log, domain)
) strict;

create table paused (
    kind text not null,
    name text not null,
    primary key (kind, name)
) strict, without rowid;

-- An id is never given out twice, or an admin could discard the wrong item.
create table parked (
    id integer primary key autoincrement,
    stage_kind text not null,
    stage_name text not null,
    retry integer not null default 0,
    retry_at integer, -- if it is tried again unasked
    attempts integer not null default 1,
    parked_at integer not null,
    event integer not null,
    error text not null,
    kind text,
    action text,
    uuid text,
    subject text,
    item blob not null
) strict;
create index parked_by_stage on parked (stage_kind, stage_name, retry, id);
create index parked_by_name on parked (stage_name, id);
create index parked_by_event on parked (event);
create index parked_by_time on parked (stage_kind, stage_name, retry_at) where retry_at is not null;

create table marks (
    id text not null,
    mark text not null,
    set_at integer not null,
    primary key (id, mark)
) strict, without rowid;

-- Ids whose events and entries before `event` are hidden. One stays for a while after it is
-- scrubbed, for a node that has not looked since.
create table erasures (
    id text not null,
    event integer not null,
    scrubbed_at integer
) strict;
create index erasures_by_event on erasures (event);

-- Hashes of what a source has journalled lately, to recognise it if it is served again.
create table seen (
    source text not null,
    number integer not null,
    hash integer not null,
    primary key (source, number)
) strict, without rowid;
create index seen_by_hash on seen (source, hash);

-- A lookup's last answer for a key: a JSON list of names and values, empty if it has had none.
create table remembered (
    source text not null,
    lookup text not null,
    key text not null,
    subject text,
    answer text not null,
    primary key (source, lookup, key)
) strict, without rowid;
create index remembered_by_subject on remembered (subject);

create table backfills (
    id integer primary key autoincrement,
    source text not null,
    kind text,
    subject text,
    is_resend integer not null,
    state text not null default 'running',
    at_table text,
    after_key text,
    raised integer not null default 0,
    percent integer not null default 0,
    error text
) strict;
create index backfills_by_subject on backfills (subject);

-- What the fhir sinks between two servers know of a record: JSON that holds hashes and versions.
create table copies (
    pair text not null,
    record text not null,
    subject text not null,
    state text not null,
    primary key (pair, record)
) strict, without rowid;
create index copies_by_subject on copies (subject);
