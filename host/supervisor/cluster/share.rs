//! Shares out the leases. Every node works this out alike, from what the journal says of all.

use std::collections::BTreeMap;

use super::Report;
use crate::journal::Node;

/// Returns, for each lease that any node can use, the index of the node that is to hold it. As few
/// leases as possible move.
pub(super) fn assign_leases<'a>(nodes: &[Node], reports: &'a [Report]) -> BTreeMap<&'a str, usize> {
    let mut able: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, report) in reports.iter().enumerate() {
        report.can_run.iter().for_each(|name| able.entry(name).or_default().push(index));
    }
    let (mut holders, mut loads) = (BTreeMap::new(), vec![0; nodes.len()]);
    for (name, able) in &able {
        if let Some(holder) = able.iter().copied().find(|index| nodes[*index].leases.contains_key(*name)) {
            holders.insert(*name, holder);
            loads[holder] += 1;
        }
    }
    // The free leases are assigned first, which may be enough to even the loads.
    let (held, free): (Vec<_>, Vec<_>) = able.iter().partition(|(name, _)| holders.contains_key(*name));
    for (name, able) in free.into_iter().chain(held) {
        let Some(idlest) = able.iter().copied().min_by_key(|index| loads[*index]) else { continue };
        if holders.get(name).is_none_or(|holder| loads[*holder] > loads[idlest] + 1) {
            holders.insert(*name, idlest).into_iter().for_each(|before| loads[before] -= 1);
            loads[idlest] += 1;
        }
    }
    holders
}
