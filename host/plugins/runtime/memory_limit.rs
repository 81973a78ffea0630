//! Caps an instance's memories and tables together. wasmtime's own limiter counts each memory
//! apart, and leaves tables unlimited.

use wasmtime::{ResourceLimiter, Result};

use crate::model::limits::MIB;

/// A plugin may have this many core instances, memories or tables. Python's component has a few dozen.
const MOST_PARTS: usize = 500;

#[derive(Debug, thiserror::Error)]
#[error("it needs more than its {} MiB of memory", *.0 as f64 / MIB as f64)]
pub(crate) struct OutOfMemory(usize);

pub(crate) struct Limiter {
    limit: usize,
    pub used: usize,
}

impl Limiter {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
    }

    /// Traps where it could merely refuse: a refusal would surface as the guest's own obscure abort.
    fn grow(&mut self, unit: usize, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        let used = self.used.saturating_add(desired.saturating_sub(current).saturating_mul(unit));
        if used > self.limit {
            return Err(OutOfMemory(self.limit).into());
        }
        let allowed = maximum.is_none_or(|maximum| desired <= maximum);
        if allowed {
            self.used = used;
        }
        Ok(allowed)
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(1, current, desired, maximum)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(size_of::<usize>(), current, desired, maximum)
    }

    fn instances(&self) -> usize {
        MOST_PARTS
    }

    fn tables(&self) -> usize {
        MOST_PARTS
    }

    fn memories(&self) -> usize {
        MOST_PARTS
    }
}
