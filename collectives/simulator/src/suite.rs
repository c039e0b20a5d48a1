//! The cases that every algorithm has to pass.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use ferrule_collectives::Collective::{self, *};
use ferrule_collectives::{Algorithm, Family, Placement, Table, Tuning};

use crate::{Scenario, check};

/// The combinations of in place or not, commutative or not, and two placements.
pub const VARIATIONS: u32 = 8;

/// Every algorithm that is a schedule, with each of `radices` that it takes.
pub fn algorithms(radices: &[u32]) -> impl Iterator<Item = (Collective, Algorithm)> {
    let all = Collective::SELECTABLE.into_iter();
    all.flat_map(|collective| {
        Algorithm::variants(collective, radices).into_iter().map(move |it| (collective, it))
    })
}

/// Checks one of the [`VARIATIONS`], or the nearest that the algorithm can do.
pub fn check_algorithm(
    collective: Collective,
    algorithm: Algorithm,
    ranks: u32,
    variation: u32,
) -> Result<()> {
    let [in_place, ordered, scattered] = [1, 2, 4].map(|bit| variation & bit != 0);
    let nodes = ranks.isqrt().max(2);
    let group = match scattered {
        true => Placement::new((0..ranks).map(|rank| rank.wrapping_mul(rank + 1) / 2 % nodes)),
        false => Placement::in_blocks(ranks, ranks.div_ceil(nodes)),
    };
    let needs_commutative = algorithm.needs_commutative(collective, group.is_consecutive());
    // Enough that every rank has a share, and a second segment that is too short for that.
    let (segment, bytes) = match (algorithm.family, collective) {
        (Family::Ring, Allreduce) => (1, ranks as usize + 2),
        (Family::ScatterAllgather, _) | (Family::Halving, Reduce | Allreduce) => {
            (ranks as usize + 1, ranks as usize + 3)
        }
        (_, Bcast | Reduce | Allreduce | Scan | Exscan) => (2, 5),
        // Some blocks leave room in their cells, and some do not fit.
        (Family::Knomial, Gatherv | Scatterv) | (Family::Bruck, Alltoallv) if ranks <= 130 => {
            (3, 2)
        }
        (Family::Bruck, Alltoallv) => (1, 1),
        _ if ranks <= 32 => (2, 3),
        _ => (2, 1),
    };
    let scenario = Scenario {
        root: (ranks - 1) * (variation % VARIATIONS) / (VARIATIONS - 1),
        in_place,
        commutative: !ordered || needs_commutative,
        ..Scenario::new(collective, group, bytes)
    };
    static BUILT_IN: LazyLock<Table> = LazyLock::new(Table::built_in);
    let tuning =
        Tuning { table: Table::forcing(collective, algorithm).or(BUILT_IN.clone()), segment };
    check(&scenario, &tuning).with_context(|| algorithm.to_string())
}

/// Checks every collective that an intercommunicator has.
pub fn check_intercommunicator(ranks: u32, remote_ranks: u32) -> Result<()> {
    let tuning = Tuning { table: Table::built_in(), segment: 2 };
    let all = Collective::SELECTABLE.into_iter();
    all.filter(|collective| !matches!(collective, Scan | Exscan)).try_for_each(|collective| {
        let scenario = Scenario {
            remote: Some(Placement::in_blocks(remote_ranks, 3)),
            root: ranks / 2,
            commutative: false,
            ..Scenario::new(collective, Placement::in_blocks(ranks, 2), 3)
        };
        check(&scenario, &tuning)
    })
}
