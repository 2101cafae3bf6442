//! Random programs of concurrent operations on several communicators. A failure prints its seed.

use futures_util::future::join_all;
use unisono::{Algorithm, Communicator};

use crate::calls::{Call, Case, Form, mix};
use crate::job::{Job, Outcome, Wiring};

const LENGTHS: &[usize] = &[0, 1, 2, 5, 44, 45, 130, 1025, 9000];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(self.0)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.word() as usize % limit
    }

    fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }
}

/// All ranks draw the same calls. Each draws its own kinds of memory, and how it waits.
async fn run_program(world: &Communicator, seed: u64) -> Outcome {
    let (mut shared, mut own) = (Random(seed), Random(mix(seed) ^ world.rank() as u64));
    let (dup, host) = (world.dup(), world.split_by_host());
    let part = world.split(Some(own.word() % 2), own.below(3));
    let (part, dup) = (part.await?.unwrap(), dup.await?);
    let forced = dup.with_algorithm(*shared.pick(Algorithm::ALL));
    let comms =
        [world.clone(), world.scope(seed % 2), part.scope(0), part, host.await?, dup, forced];

    let mut checks = Vec::new();
    for _ in 0..30 {
        let comm = shared.pick(&comms);
        let case = Case {
            call: *shared.pick(Call::ALL),
            len: *shared.pick(LENGTHS),
            root: shared.below(comm.size()),
            is_ordered: shared.below(2) == 0,
            salt: shared.word(),
        };
        let form = *own.pick(Form::ALL);
        let started = case.start(comm, form);
        let check = async move {
            let context = format!("seed {seed}: {case:?} as {form:?} on {comm:?}");
            let result = started.await.unwrap_or_else(|error| panic!("{context}: {error}"));
            assert!(result == case.expected(comm), "{context}");
        };
        match own.below(10) {
            0 => check.await,
            // A dropped receive would leave its sender waiting.
            1 if case.call != Call::Sendrecv => drop(check),
            _ => checks.insert(own.below(checks.len() + 1), check),
        }
    }
    let together = checks.split_off(own.below(checks.len() + 1));
    join_all(together).await;
    for check in checks {
        check.await;
    }
    Ok(())
}

fn run_programs(wiring: Wiring) {
    for ranks in [2, 5] {
        Job::new(ranks).wiring(wiring).run(async |world| {
            for seed in 0..15 {
                run_program(world, 1000 * world.size() as u64 + seed).await?;
            }
            Ok(())
        });
    }
}

#[test]
fn random_programs_are_right_on_shared_memory() {
    run_programs(Wiring::Shm);
}

#[test]
fn random_programs_are_right_on_quic() {
    run_programs(Wiring::Quic);
}

#[test]
fn random_programs_are_right_on_the_mixture() {
    run_programs(Wiring::Mixed);
}
