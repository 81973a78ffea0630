//! Hashes ids and encrypts records with the journal's own secret. All of this is part of the journal's format.

use std::hash::Hasher;

use anyhow::{Context, Result, anyhow};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;
use uuid::Uuid;

use crate::journal::{Connection, Fact, JournalContext, sql};
use crate::model::{Entry, IdHash, Names};

/// Without its key, no one can tell whether a hash is that of a given id.
#[derive(Clone, Copy, Default)]
pub(crate) struct IdHasher(SipHasher13);

#[derive(Default)]
pub(crate) struct Key {
    secret: [u8; 32],
    pub ids: IdHasher,
}

impl IdHasher {
    fn of_parts(self, parts: &[&str]) -> IdHash {
        let mut hasher = self.0;
        for part in parts {
            hasher.write(part.as_bytes());
            hasher.write_u8(0xff);
        }
        IdHash::from(hasher.finish())
    }

    fn of_uuid(self, id: &str) -> Option<IdHash> {
        Uuid::try_parse(id).ok().map(|uuid| self.0.hash(uuid.as_bytes()).into())
    }

    /// The source counts only for an id that is no UUID.
    pub fn of_id(self, source: Option<&str>, id: &str) -> IdHash {
        self.of_uuid(id).unwrap_or_else(|| self.of_parts(&[source.unwrap_or_default(), id]))
    }

    /// Someone's observation 7 does not get the hash of patient 7.
    pub fn of_resource(self, names @ Names { source, uuid, .. }: Names<'_>) -> IdHash {
        match names.owner() {
            owner if owner == uuid => self.of_id(source, uuid),
            owner => self
                .of_uuid(uuid)
                .unwrap_or_else(|| self.of_parts(&[source.unwrap_or_default(), owner, uuid])),
        }
    }

    /// Gives the hashes of the subject and of the resource, and one alone if they are the same.
    pub fn of_names(self, names: Names<'_>) -> impl Iterator<Item = IdHash> + use<> {
        let resource = self.of_resource(names);
        let subject = names.subject.map(|subject| self.of_id(names.source, subject));
        subject.filter(|subject| *subject != resource).into_iter().chain([resource])
    }

    /// A tombstone is kept apart from its subject's data, and so is what an erasure has left of a deletion.
    pub fn of_entry(self, entry: &Entry) -> impl Iterator<Item = IdHash> + use<> {
        let hashes = match entry.erased_subject {
            Some(subject) => {
                let resource = self.of_uuid(&entry.body.uuid).filter(|resource| *resource != subject);
                [Some(subject.of_deletion()), resource.map(IdHash::of_deletion)]
            }
            None => {
                let mut all = self.of_names(entry.names());
                [all.next(), all.next()]
            }
        };
        let is_tombstone = entry.is_tombstone();
        hashes.into_iter().flatten().map(move |hash| if is_tombstone { hash.of_tombstone() } else { hash })
    }
}

impl Key {
    /// Makes the key, unless the journal has one.
    pub(in crate::journal) async fn load(db: &mut Connection) -> Result<Self> {
        let mut stored: Option<String> = Fact::Key.read(&mut *db).await?;
        if stored.is_none() {
            let since = "insert into facts (name, value) select $1, $2 where exists (select 1 from entry_chunks) \
                on conflict do nothing";
            let now = jiff::Timestamp::now().as_microsecond().to_string();
            sql(since).bind(Fact::AccountedSince.to_string()).bind(now).execute(db).await.writing()?;
            let insert = sql("insert into facts (name, value) values ($1, $2) on conflict do nothing");
            let new = format!("\"{}\"", hex::encode(rand::random::<[u8; 32]>()));
            insert.bind(Fact::Key.to_string()).bind(new).execute(db).await.writing()?;
            stored = Fact::Key.read(db).await?;
        }
        Self::from_hex(&stored.unwrap_or_default())
    }

    pub(in crate::journal) fn from_hex(digits: &str) -> Result<Self> {
        let mut key = Self::default();
        hex::decode_to_slice(digits, &mut key.secret).context("the journal's key is damaged")?;
        key.ids = IdHasher(SipHasher13::new_with_key(&key.derive("ids")[..16].try_into()?));
        Ok(key)
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        Sha256::new().chain_update(self.secret).chain_update(purpose).finalize().into()
    }

    /// A journal shares this name with its copies and backups, and with no other.
    pub fn journal_id(&self) -> String {
        hex::encode(&self.derive("id")[..8])
    }

    /// The digest gives away nothing of a short secret in the text.
    pub fn digest(&self, text: &[u8]) -> String {
        hex::encode(&Sha256::new().chain_update(self.derive("digest")).chain_update(text).finalize()[..8])
    }

    fn cipher(&self) -> Result<LessSafeKey> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &self.derive("records"));
        key.map(LessSafeKey::new).map_err(|_| anyhow!("the journal's key does not fit"))
    }

    /// Gives the encrypted bytes, followed by their tag and their nonce.
    pub fn seal(&self, mut plain: Vec<u8>) -> Result<Vec<u8>> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let sealed = self.cipher()?.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut plain,
        );
        sealed.map_err(|_| anyhow!("a record is too large to encrypt"))?;
        plain.extend(nonce);
        Ok(plain)
    }

    /// Returns `None` for bytes that are cut short, damaged or another journal's.
    pub fn open(&self, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce =
            Nonce::try_assume_unique_for_key(&sealed.split_off(sealed.len().checked_sub(NONCE_LEN)?)).ok()?;
        let length = self.cipher().ok()?.open_in_place(nonce, Aad::empty(), &mut sealed).ok()?.len();
        sealed.truncate(length);
        Some(sealed)
    }
}
