use sha2::{Digest, Sha256};

/// Returns the first 64 bits of SHA-256 over the texts. Journals hold the results, so this must never change.
pub(crate) fn hash(texts: &[&str]) -> i64 {
    let digest =
        texts.iter().fold(Sha256::new(), |hash, text| hash.chain_update(text).chain_update([0])).finalize();
    digest.iter().take(8).fold(0, |number, byte| number << 8 | i64::from(*byte))
}
