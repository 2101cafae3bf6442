//! Sharing a host's processors out among its ranks.

use crate::sys::cpu;

/// A disjoint set for each of `ranks`, from those this process may use, or none if they do not fit.
pub(super) fn shares(ranks: usize) -> Vec<Vec<usize>> {
    deal(&cpu::bindable(), ranks)
}

/// Deals out whole cores while they last, and otherwise single hardware threads.
fn deal(cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    let threads: Vec<_> = cores.iter().flatten().map(|&thread| vec![thread]).collect();
    let Some(units) = [cores, &threads].into_iter().find(|units| ranks <= units.len()) else {
        return Vec::new();
    };
    let start = |rank| rank * units.len() / ranks;
    (0..ranks).map(|rank| units[start(rank)..start(rank + 1)].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::deal;

    #[test]
    fn cores_are_split_only_when_ranks_outnumber_them() {
        let cores = [vec![0, 3], vec![1, 4], vec![2, 5]];
        assert_eq!(deal(&cores, 1), [vec![0, 3, 1, 4, 2, 5]]);
        assert_eq!(deal(&cores, 2), [vec![0, 3], vec![1, 4, 2, 5]]);
        assert_eq!(deal(&cores, 3), cores);
        assert_eq!(deal(&cores, 4), [vec![0], vec![3, 1], vec![4], vec![2, 5]]);
        assert!(deal(&cores, 7).is_empty());
    }
}
