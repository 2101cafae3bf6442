//! The calls on `ndarray`'s views.

mod checkpoint;
mod halo;
mod npy;
mod packing;
mod views;

pub use halo::{Halo, Stencil};
pub use views::IntoView;
