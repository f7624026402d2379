//! Variables such as `${labels.env}`: how they are written, and what they stand for on a cluster.

mod scope;
mod syntax;

pub use scope::{Scope, Substitution, parse_variable};
pub use syntax::{EksField, Name, Piece, Variable, pieces, variables};
