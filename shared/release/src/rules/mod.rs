//! Pure rules about single objects. A survey asks them what to read next, and a plan asks them what to do.

pub mod claim;
pub mod compare;
pub mod crds;
pub mod kinds;
pub mod managers;
pub mod patches;
pub mod refusals;
