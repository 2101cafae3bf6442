//! Groups.

use super::*;
use crate::abi::comm::EMPTY_GROUP;

pub(super) fn give(group: Group, new: New<Group>) -> Result {
    if group.size() == 0 { new.set(EMPTY_GROUP) } else { new.create(group) }
}

pub(super) fn compare(first: &Group, second: &Group) -> c_int {
    if first == second {
        IDENT
    } else if first.size() == second.size() && first.difference(second).size() == 0 {
        SIMILAR
    } else {
        UNEQUAL
    }
}

fn rank_in(group: &Group, rank: c_int) -> Result<usize> {
    index(rank, group.size(), Class::Rank, "rank")
}

/// The members that `ranks` lists.
fn listed(group: &Group, count: c_int, ranks: Array<c_int>) -> Result<Group> {
    let ranks = ranks.read(natural(count, Class::Arg, "the number of ranks")?)?;
    let ranks = ranks.iter().map(|&rank| rank_in(group, rank)).collect::<Result<Vec<_>>>()?;
    group.include(&ranks).map_err(Class::Rank.of())
}

/// The members in `ranges`, each of which is a first rank, a last rank and a stride.
fn ranged(group: &Group, count: c_int, ranges: Array<[c_int; 3]>) -> Result<Group> {
    let mut ranks = Vec::new();
    for &[first, last, stride] in
        ranges.read(natural(count, Class::Arg, "the number of ranges")?)?
    {
        let distance = i64::from(last) - i64::from(first);
        if stride == 0 || distance.signum() == -i64::from(stride.signum()) {
            let cause = format!("a stride of {stride} does not lead from {first} to {last}");
            return Err(Class::Arg.because(cause));
        }
        for step in 0..=distance / i64::from(stride) {
            ranks.push(rank_in(group, (i64::from(first) + step * i64::from(stride)) as c_int)?);
        }
    }
    group.include(&ranks).map_err(Class::Rank.of())
}

export!(
    fn Group_size(group: Handle<Group>, size: Out<c_int>) -> Result {
        size.set(group.get()?.size() as c_int)
    }

    fn Group_rank(group: Handle<Group>, rank: Out<c_int>) -> Result {
        let group = group.get()?;
        rank.set(or_undefined(crate::abi::job::rank().and_then(|rank| group.rank_of(rank))))
    }

    fn Group_translate_ranks(
        from: Handle<Group>,
        count: c_int,
        ranks: Array<c_int>,
        to: Handle<Group>,
        translated: Array<c_int>,
    ) -> Result {
        let (from, to) = (from.get()?, to.get()?);
        let count = natural(count, Class::Arg, "the number of ranks")?;
        for (rank, translated) in ranks.cells(count)?.iter().zip(translated.cells(count)?) {
            translated.set(match rank.get() {
                PROC_NULL => PROC_NULL,
                rank => or_undefined(from.translate(rank_in(from, rank)?, to)),
            });
        }
        Ok(())
    }

    fn Group_compare(first: Handle<Group>, second: Handle<Group>, result: Out<c_int>) -> Result {
        result.set(compare(first.get()?, second.get()?))
    }

    fn Group_union(first: Handle<Group>, second: Handle<Group>, new: New<Group>) -> Result {
        give(first.get()?.union(second.get()?), new)
    }

    fn Group_intersection(first: Handle<Group>, second: Handle<Group>, new: New<Group>) -> Result {
        give(first.get()?.intersection(second.get()?), new)
    }

    fn Group_difference(first: Handle<Group>, second: Handle<Group>, new: New<Group>) -> Result {
        give(first.get()?.difference(second.get()?), new)
    }

    fn Group_incl(
        group: Handle<Group>,
        count: c_int,
        ranks: Array<c_int>,
        new: New<Group>,
    ) -> Result {
        give(listed(group.get()?, count, ranks)?, new)
    }

    fn Group_excl(
        group: Handle<Group>,
        count: c_int,
        ranks: Array<c_int>,
        new: New<Group>,
    ) -> Result {
        let group = group.get()?;
        give(group.difference(&listed(group, count, ranks)?), new)
    }

    fn Group_range_incl(
        group: Handle<Group>,
        count: c_int,
        ranges: Array<[c_int; 3]>,
        new: New<Group>,
    ) -> Result {
        give(ranged(group.get()?, count, ranges)?, new)
    }

    fn Group_range_excl(
        group: Handle<Group>,
        count: c_int,
        ranges: Array<[c_int; 3]>,
        new: New<Group>,
    ) -> Result {
        let group = group.get()?;
        give(group.difference(&ranged(group, count, ranges)?), new)
    }

    fn Group_free(group: Out<Handle<Group>>) -> Result {
        if group.get().0 == EMPTY_GROUP.0 {
            group.set(Handle::NULL)
        } else {
            group.free().map(drop)
        }
    }
);
