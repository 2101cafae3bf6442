//! The call that made a datatype, as `MPI_Type_get_contents` gives it back.

use std::ffi::c_int;
use std::sync::Arc;

use super::{Datatype, Layout};
use crate::abi::argument::Integer;
use crate::abi::failure::Result;
use crate::abi::handle::Handle;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Combiner {
    #[default]
    Named = 101,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
}

/// The arguments, each list in the order of the call's.
#[derive(Default)]
pub struct Recipe {
    pub combiner: Combiner,
    pub integers: Vec<c_int>,
    pub addresses: Vec<i64>,
    /// A `_c` form's counts and addresses.
    pub counts: Vec<i64>,
    pub types: Vec<Ingredient>,
    is_large: bool,
}

/// A datatype that outlasts its handle.
#[derive(Clone)]
pub enum Ingredient {
    Permanent(Handle<Datatype>),
    Derived(Arc<Layout>, Arc<Recipe>),
}

impl Ingredient {
    pub fn of(handle: Handle<Datatype>) -> Result<Self> {
        let Datatype { layout, recipe, .. } = handle.get()?;
        let recipe = recipe.as_ref().filter(|recipe| !recipe.is_permanent());
        Ok(recipe.map_or(Self::Permanent(handle), |it| Self::Derived(layout.clone(), it.clone())))
    }

    /// One that the program must free, unless it is permanent.
    pub fn handle(&self) -> Result<Handle<Datatype>> {
        match self {
            Self::Permanent(handle) => Ok(*handle),
            Self::Derived(layout, recipe) => {
                let copy = Datatype::new(layout.clone(), Some(recipe.clone()));
                Handle::new(Datatype { is_committed: true.into(), ..copy })
            }
        }
    }
}

impl Recipe {
    pub fn new<Count: Integer>(combiner: Combiner) -> Self {
        Self { combiner, is_large: Count::IS_LARGE, ..Self::default() }
    }

    /// Fortran's parameterized types count as predefined.
    pub fn is_permanent(&self) -> bool {
        (Combiner::F90Real..=Combiner::F90Integer).contains(&self.combiner)
    }

    pub fn integers(mut self, integers: &[c_int]) -> Self {
        self.integers.extend(integers);
        self
    }

    pub fn counts(mut self, counts: &[impl Integer]) -> Self {
        let counts = counts.iter().map(|&count| count.into());
        match self.is_large {
            true => self.counts.extend(counts),
            false => self.integers.extend(counts.map(|count: i64| count as c_int)),
        }
        self
    }

    pub fn addresses(mut self, addresses: &[i64]) -> Self {
        if self.is_large { &mut self.counts } else { &mut self.addresses }.extend(addresses);
        self
    }

    /// The datatype that has `layout`, and was made of `types`.
    pub fn make(
        mut self,
        types: &[Handle<Datatype>],
        layout: impl Into<Arc<Layout>>,
    ) -> Result<Datatype> {
        // Only an empty block may have the null handle.
        let ingredient = |&it: &Handle<_>| {
            if it.is_null() { Ok(Ingredient::Permanent(it)) } else { Ingredient::of(it) }
        };
        self.types = types.iter().map(ingredient).collect::<Result<_>>()?;
        Ok(Datatype::new(layout, Some(Arc::new(self))))
    }
}
