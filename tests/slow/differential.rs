//! The suite's differential test, with many more seeds.

#[path = "../suite/differential/calls.rs"]
mod calls;
#[path = "../suite/differential/mixture.rs"]
mod mixture;
#[path = "../suite/differential/model.rs"]
mod model;
#[path = "../suite/differential/plan.rs"]
mod plan;

#[test]
#[ignore = "it takes minutes"]
fn many_mixtures() {
    mixture::run(27..200);
}
